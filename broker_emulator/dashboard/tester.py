"""The pattern tester. It matches as a trigger does, under the same deadline."""

from contextlib import closing

from broker_emulator.core.errors import Refusal
from broker_emulator.dashboard.declaring import Done, Fields
from broker_emulator.dashboard.rendering import render
from broker_emulator.relay.triggers.firing import REASONS
from broker_emulator.relay.triggers.matcher import Matcher, Overrun
from relay_sdk.wire.patterns import compile_pattern, group_names


async def try_pattern(fields: Fields) -> Done:
    pattern, text = fields["pattern"], fields.get("text", "")
    try:
        regex = compile_pattern(pattern)
    except ValueError as error:
        raise Refusal(400, "invalid_pattern", f"Not a JavaScript regular expression: {error}") from None
    with closing(Matcher()) as matcher:
        try:
            found = await matcher.search(text, [pattern])
        except Overrun:
            raise Refusal(400, "pattern_overrun", f"A trigger would not fire: {REASONS['pattern_overrun']}") from None
    # Only now is the search known to end, and so safe to repeat here for its groups.
    if (match := regex.find(text) if found else None) is None:
        return Done(html=render("match", parts=None))
    data, whole = text.encode(), match.range()  # its offsets are bytes
    parts = [data[part].decode() for part in (slice(whole.start), whole, slice(whole.stop, None))]
    groups = {name: data[at].decode() if (at := match.named_group(name)) else None for name in group_names(pattern)}
    return Done(html=render("match", parts=parts, groups=groups))
