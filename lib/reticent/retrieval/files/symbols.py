"""Fonts that draw signs in the place of letters. In Symbol, `mg` shows as `μg`."""

_SYMBOL = str.maketrans(
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ@£¥«¬\xad®¯²³´·¸¹»¢ÒÓÔÖÞ",
    "αβχδεφγηιϕκλμνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ≅≤∞↔←↑→↓″≥×•÷≠≈′®©™√⇒",
)
_WINGDINGS = str.maketrans("ûüýþxopq¨§nlØßàáâè", "✗✓☒☑☒☐☐☐☐••••←→↑↓→")
_PRIVATE = {0xF000 + code: code for code in range(0x20, 0x100)}  # where Windows keeps such a font's signs


def as_shown(text: str, font: str) -> str:
    match font.lower():
        case "symbol":
            return text.translate(_PRIVATE).translate(_SYMBOL)
        case "wingdings":
            return "".join(chr(_WINGDINGS.get(ord(sign), 0x20)) for sign in text.translate(_PRIVATE))
        case _:
            return text


def checkbox(checked: bool) -> str:
    return " ☒ " if checked else " ☐ "
