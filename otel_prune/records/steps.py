"""The rules that share a step's tokens among its messages.

A step is the messages that one request adds to the request before. Usage gives only the growth of the whole
prompt, and other things change that too: the model's reasoning, images, the system prompt. Each rule is a
function here, and `share_growth` applies them in order.
"""

from typing import NamedTuple

SIZE_ERROR = 0.25  # the usual relative error of an estimate from size alone
CAUTIOUS_RATE = 1 / 4  # tokens a byte; errs towards protecting more and claiming less
LEAST_RATE, MOST_RATE = 1 / 16, 1 / 1.15  # of any text

_MOST_FRAMING_TOKENS = 50  # around one message
_MOST_MEDIA_TOKENS = 20_000  # in one message
# In the average rate, the default counts as this much text, and all older text as at most this much.
_PRIOR_BYTES, _RATE_MEMORY_BYTES = 500, 40_000


class ByKind(NamedTuple):
    """A figure for each kind of message, in the order of their traits."""

    text: float
    reply: float  # the model's own
    media: float  # with an image or a document
    opaque_reply: float  # with a hosted tool's results, whose size says nothing of their tokens


class Step(NamedTuple):
    sizes: ByKind  # in bytes
    messages: int
    media_messages: int
    growth: float  # of the prompt, in tokens
    doubt: float  # how far off that may be
    output: float  # the tokens that its replies were billed as; 0 if unknown
    rate: float  # the conversation's tokens a byte so far

    @property
    def input_size(self) -> float:
        """The bytes that are not the model's."""
        return self.sizes.text + self.sizes.media


def share_growth(step: Step) -> ByKind:
    """The tokens a byte of each kind of message in the step."""
    sizes = step.sizes
    if sizes.opaque_reply:
        return _opaque_reply_takes_the_rest(step)
    reply = _reply_is_its_output(step)
    inputs = step.input_size * step.rate
    if _growth_could_be_its_inputs(step, step.growth - reply):
        inputs = _trust_usage_as_far_as_it_is_sure(step, inputs, step.growth - reply)
    text = _media_takes_the_rest(step, inputs)
    return ByKind(
        text / (sizes.text or 1), reply / (sizes.reply or 1), (inputs - text) / (sizes.media or 1), 0
    )


def rate_follows_recent_text(step: Step, rates: ByKind, bytes_seen: int) -> float:
    """The conversation's rate is the average over its recent steps of plain text."""
    if step.sizes.media or step.sizes.opaque_reply:
        return step.rate
    remembered = min(bytes_seen, _RATE_MEMORY_BYTES) + _PRIOR_BYTES
    weight = step.sizes.text / (step.sizes.text + remembered)
    return step.rate + (min(rates.text, MOST_RATE) - step.rate) * weight


def _opaque_reply_takes_the_rest(step: Step) -> ByKind:
    """Beside a reply of unknown weight the inputs count by their size, and the reply has what is left."""
    input_rate = min(step.rate, CAUTIOUS_RATE, max(LEAST_RATE, step.growth / (step.input_size or 1)))
    left = max(0, step.growth - step.input_size * input_rate)
    reply_rate = left / (step.sizes.reply + step.sizes.opaque_reply)
    return ByKind(input_rate, reply_rate, input_rate, reply_rate)


def _reply_is_its_output(step: Step) -> float:
    """A reply holds the tokens that it was billed as, unless one of the next two rules applies."""
    by_size, inputs = step.sizes.reply * step.rate, step.input_size * step.rate
    if not by_size:
        return 0
    if step.output < by_size / 4:
        return _unknown_output_goes_by_size(step, by_size)
    if step.growth - step.output < inputs / 2:
        return _dropped_reasoning_is_not_counted(step, by_size, inputs)
    return step.output


def _unknown_output_goes_by_size(step: Step, by_size: float) -> float:
    """With no believable output, a reply has its share by size, within a factor of two of the usual rate."""
    share = step.growth * step.sizes.reply / (step.sizes.reply + step.input_size)
    return min(by_size * 2, max(by_size / 2, share))


def _dropped_reasoning_is_not_counted(step: Step, by_size: float, inputs: float) -> float:
    """If the prompt grew by too little to hold the output, the reply has only what the inputs leave."""
    return min(step.output, max(by_size, step.growth - inputs))


def _growth_could_be_its_inputs(step: Step, tokens: float) -> bool:
    """A growth that no text or media of this size could explain came from elsewhere, and is ignored."""
    most = step.input_size * MOST_RATE + step.messages * _MOST_FRAMING_TOKENS
    most += step.media_messages * _MOST_MEDIA_TOKENS
    return step.input_size > 0 and step.sizes.text * LEAST_RATE <= tokens <= most


def _trust_usage_as_far_as_it_is_sure(step: Step, by_size: float, measured: float) -> float:
    """The measurement and the estimate from size are averaged, the surer one weighing more."""
    relative_doubt = step.doubt / (by_size * SIZE_ERROR)
    return by_size + (measured - by_size) / (1 + relative_doubt * relative_doubt)


def _media_takes_the_rest(step: Step, inputs: float) -> float:
    """Beside an image the text counts by its size, and the image has what is left. Returns the text's."""
    return min(step.sizes.text * step.rate, inputs) if step.sizes.media else inputs
