"""Prices and context windows by seller and model, from the data that genai-prices ships."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_prune.base.config import CacheConfig
from otel_prune.providers.addresses import host_of, is_self_hosted
from otel_prune.providers.caches import Cache, cache_of, usual_read_price
from otel_prune.providers.claude import is_claude, shows_family
from otel_prune.providers.usage import USUAL_TERMS, Terms

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# Some prices change with the time of day, on the half hour.
_PERIOD_SECONDS = 1800
ANY_TIME = 4_102_488_000  # noon on 1 January 2100, for an answer that must not depend on a worker's clock

# What vendors state and genai-prices lacks, as multiples of the list price.
_BEDROCK_TIERS = {"priority": 1.75, "flex": 0.5}
_REGIONAL = 1.1
# The hosts that keep a request in one region, and the models that cost more there.
_REGIONAL_HOSTS = {
    r"\w+\.api\.openai\.com": r"gpt-(5\.[4-9]|[6-9])",
    r"us\.api\.x\.ai": r"grok",
    r"[\w-]+-aiplatform\.googleapis\.com|aiplatform\.\w+\.rep\.googleapis\.com": (
        r"claude-[a-z]+-(4-[5-9]|[5-9])|gemini-(3\.[5-9]|[4-9])"
    ),
}
_BEDROCK_AFFIXES = re.compile(r"^(?:[a-z-]+\.)+|-v\d+:\d+$")  # as in `us.amazon.nova-pro-v1:0`

# Above this prompt size, this many USD a token. Empty if the price is unknown.
Tiers = tuple[tuple[int, float], ...]


class Purchase(NamedTuple):
    """What a tariff was looked up by."""

    provider: str | None = None
    model: str = ""
    base_url: str | None = None
    period: int = 0
    given: CacheConfig | None = None
    terms: Terms = USUAL_TERMS


class Tariff(NamedTuple):
    """What one seller charges for one model."""

    # Multiples of the input price.
    read: float
    write: float
    long_write: float
    cache: Cache
    tiers: Tiers = ()
    output_tiers: Tiers = ()
    is_self_hosted: bool = False  # a unit is then a token that the server has to process
    window: int | None = None  # the most tokens that the model takes
    purchase: Purchase = Purchase()

    def usd(self, units: float, prompt_tokens: int) -> float | None:
        return _priced(units, prompt_tokens, self.tiers)

    def output_usd(self, tokens: int, prompt_tokens: int) -> float:
        return _priced(tokens, prompt_tokens, self.output_tiers) or 0.0

    def caches(self, tokens: float) -> bool:
        """Whether a prefix of this size is long enough to be cached."""
        return self.is_self_hosted or tokens >= self.cache.shortest_entry

    def on(self, terms: Terms) -> "Tariff":
        """The tariff for a response that was served on these terms."""
        if terms == self.purchase.terms or not self.tiers:
            return self
        return _tariff(self.purchase._replace(terms=terms))._replace(cache=self.cache)

    def of(self, model: str | None) -> "Tariff":
        """The same seller's tariff for another model, or this one if that has no price."""
        other = _tariff(self.purchase._replace(model=model)) if model else self
        return other if other.tiers else self


def _priced(tokens: float, prompt_tokens: int, tiers: Tiers) -> float | None:
    for start, price in reversed(tiers):
        if prompt_tokens > start:
            return tokens * price
    return None


@cache
def load_prices() -> "list[Provider]":
    """The sellers and their models. Takes most of a second, so a Pruner calls it when it is made."""
    from genai_prices.data import providers

    return providers


def tariff_at(
    provider: str | None,
    model: str | None,
    given: CacheConfig | None,
    when: float,
    base_url: str | None = None,
) -> Tariff:
    """The tariff on the usual terms. `given` is the user's word on the cache, which replaces the seller's."""
    return _tariff(Purchase(provider, (model or "").lower(), base_url, int(when // _PERIOD_SECONDS), given))


def is_priced(name: str) -> bool:
    return bool(tariff_at(None, name, None, ANY_TIME).tiers)


def makers_name(name: str) -> str:
    """A model's own name, the same whichever seller, region or alias a name for it shows."""
    bare = _BEDROCK_AFFIXES.sub("", name.lower().rpartition("/")[2])
    return next((model.id for _, model in _listings(Purchase(model=bare))), bare)


@lru_cache(maxsize=256)
def hides_model(name: str) -> bool:
    """Whether a name shows neither a family nor a model with a price, as `prod-chat` does not."""
    return not (shows_family(name) or is_priced(name))


@lru_cache(maxsize=512)
def _tariff(purchase: Purchase) -> Tariff:
    tariff, given = _listed_tariff(purchase), purchase.given
    if given is None:
        return tariff
    return tariff._replace(
        read=given.read,
        write=given.write,
        long_write=max(given.write, tariff.long_write) if given.write > 1 else given.write,
        cache=tariff.cache._replace(read=given.read, matches_prefix=given.match == "prefix"),
    )


def _listed_tariff(purchase: Purchase) -> Tariff:
    usual, listings = cache_of(purchase.model), list(_listings(purchase))
    window = next((model.context_window for _, model in listings if model.context_window), None)
    read = usual_read_price(purchase.model)
    unpriced = Tariff(read, usual.write, usual.long_write, usual, window=window, purchase=purchase)
    if is_self_hosted(purchase.base_url, purchase.model):
        return unpriced._replace(read=0.0, write=1.0, long_write=1.0, is_self_hosted=True)
    if not listings:
        return unpriced

    (seller, model), terms = listings[0], purchase.terms
    when = datetime.fromtimestamp(purchase.period * _PERIOD_SECONDS, UTC)
    prices = vars(model.get_prices(when, {"service_tier": terms.service_tier, "speed": terms.speed}))
    if not (base := _base(prices.get("input_mtok"))):
        return unpriced
    write = _base(prices.get("cache_write_mtok")) / base or usual.write
    if write > 1 and usual.matches_prefix:  # the caches that charge for writes match only at markers
        usual = usual._replace(matches_prefix=False, lifetime=1800)
    multiple = _unlisted_multiple(seller, model, purchase)
    return unpriced._replace(
        read=_base(prices.get("cache_read_mtok")) / base or 1.0,
        write=write,
        long_write=_base(prices.get("cache_write_1h_mtok")) / base or max(write, usual.long_write),
        cache=usual,
        tiers=_tiers(prices["input_mtok"], multiple),
        output_tiers=_tiers(prices.get("output_mtok"), multiple),
    )


def _unlisted_multiple(seller: "Provider", model: "ModelInfo", purchase: Purchase) -> float:
    if seller.id == "aws":  # its regions are in the model's name, and listed
        return _BEDROCK_TIERS.get(purchase.terms.service_tier, 1.0)
    host = host_of(purchase.base_url) or ""
    is_regional = purchase.terms.region == "us" or any(
        re.fullmatch(hosts, host) and re.match(models, model.id) for hosts, models in _REGIONAL_HOSTS.items()
    )
    return _REGIONAL if is_regional else 1.0


def _base(price: Any) -> float:
    return float(getattr(price, "base", price) or 0)


def _tiers(price: Any, multiple: float) -> Tiers:
    tiers = [(0, _base(price)), *((tier.start, tier.price) for tier in getattr(price, "tiers", ()))]
    return tuple((start, float(per_million) * multiple / 1e6) for start, per_million in tiers)


def _listings(purchase: Purchase) -> "Iterator[tuple[Provider, ModelInfo]]":
    """The model's entries in genai-prices, likeliest seller first: by address, by provider, then its maker.

    The library finds each. It tries only one seller and one spelling, which would leave a model behind a
    gateway, or with a framework's prefix, without a price.
    """
    from genai_prices.data_snapshot import DataSnapshot

    # A snapshot remembers every name that it is asked for, without bound, so ours is not kept.
    snapshot = DataSnapshot(load_prices(), from_auto_update=False)
    name, provider = purchase.model, purchase.provider or ""
    bare = name.rpartition("/")[2]
    if is_claude(bare):
        bare = re.sub(r"(?<=\d)\.(?=\d)", "-", bare)
    # The first word is the seller in `azure.ai.openai` and `fireworks_ai`.
    names = ["aws"] if "anthropic.claude" in name else [re.split(r"[._]", provider)[0], provider]
    by_address = [(None, purchase.base_url)] if purchase.base_url else []
    for seller, url in [*by_address, *((seller, None) for seller in names if seller)]:
        for spelling in dict.fromkeys((name, name.split("/", 1)[-1], bare)):
            with suppress(LookupError):
                yield snapshot.find_provider_model(spelling, None, seller, url)
    with suppress(LookupError):
        yield snapshot.find_provider_model(bare, None, None, None)
