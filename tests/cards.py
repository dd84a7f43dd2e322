"""The kinds of card that tests imitate, and which of them each case runs on."""

from collections import defaultdict

from cukern._runtime.device import Setting

#: What each kind of card runs. The cpu device has one tile product, but takes each one's tiles.
CARDS = {
    "hopper": Setting(),
    "hopper-reversed": Setting(reverse=True),
    "ampere": Setting(86, reverse=True),
    "blackwell": Setting(120),
    "turing": Setting(75),
}


def repeats_on_other_cards(items, unusable):
    """Return the tests to leave out, so that each case keeps one card and each function all."""
    functions = defaultdict(lambda: defaultdict(list))
    repeats = set()
    for item in items:
        if hasattr(item, "callspec") and (card := item.callspec.params.get("card")):
            if card in unusable:
                repeats.add(item)
                continue
            case = item.callspec.id.replace(card, "", 1)
            functions[item.function][case].append(item)
    for cases in functions.values():
        for number, cards in enumerate(cases.values()):
            period = min(len(cases), len(cards))
            # The extra shift keeps a card from always meeting the same dtype or layout.
            kept = cards[(number + number // period) % period :: period]
            repeats |= set(cards) - set(kept)
    return repeats
