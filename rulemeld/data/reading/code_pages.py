"""Which legacy code page a file that is not UTF-8 was saved in."""

import re

_WORDS = re.compile(rb"[^\x00-\x2f;]*[\x80-\xff][^\x00-\x2f;]*")
_LATIN = ("cp1252", "cp1250", "mac_roman", "cp850")
_OTHERS = ["cp1251", "cp932", "gb18030", "cp949", "cp950", "cp1253", "cp1255", "cp1256", "cp874"]
_OTHERS += ["koi8_r", "cp866", "euc_jp"]
_SIGNS = "€£°µ²³±§’‘“”–—…«»×½\u00a0"  # noqa: RUF001


def guess_code_page(block: bytes) -> tuple[str, str]:
    """Return the likeliest code page, and a word as it reads in that page."""
    lines = [line for line in block.splitlines() if not line.isascii()][:2000]
    words = list(dict.fromkeys(_WORDS.findall(b"\n".join(line[:2000] for line in lines))))[:500]
    text = b" ".join(words) or block[-100:]
    # A detector has too little to go on in a few accented names, the commonest case by far.
    encoding = _detect(text) if _is_another_script(text) else None
    encoding = encoding or min((*_LATIN, "latin-1"), key=lambda page: _oddities(text, page))
    return encoding, text.split(b" ")[0].decode(encoding, "replace")[:30]


def _is_another_script(text: bytes) -> bool:
    """Latin scripts have an accent here and there; others have whole words of high bytes."""
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{3,}|(?:[\x81-\x9f][\x40-\xfc]){2,}", text)))
    return in_runs > len(re.findall(rb"[\x80-\xff]", text)) / 2


def _detect(text: bytes) -> str | None:
    from charset_normalizer import from_bytes

    best = from_bytes(text, cp_isolation=_OTHERS).best()
    return best.encoding if best else None


def _oddities(text: bytes, page: str) -> float:
    """Count the characters that would be out of place in a word."""
    try:
        decoded = f" {text.decode(page)} "
    except UnicodeDecodeError:
        return float("inf")
    count = 0
    for before, character, after in zip(decoded, decoded[1:], decoded[2:], strict=False):
        if character.isascii():
            continue
        if character.isalpha() and character not in "ˆƒªº":
            count += (
                character.isupper()
                and before.isalpha()
                and (before + after).upper() != before + after
            )
        else:
            inside = before.isalpha() and after.isalpha() and character not in "’–\u00a0"  # noqa: RUF001
            count += inside or character not in _SIGNS
    return count
