"""Seeded damage to bytes and to JSON values."""

TOKENS = [
    *(b'"', b"'", b",", b";", b"\t", b"\n", b"\r", b"\0", b"\\", b" ", b"#", b"%", b"*", b"$", b":", b"-1", b"9" * 20),
    *(b"{", b"}", b"[", b"]", b"<", b">", b"</", b"<!--", b"&#", b"://", b"[" * 990, b"\\ud83d", b"null", b"NaN"),
    *(b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\xef\xbb\xbf", b"\xff\xfe", b"\xc3", "я猫\u2028".encode()),
]
NAMES = ["url", "image", "text", "captions", "lang", "id", "label", "bytes", "path", "file_name", "en", "image_id", ""]
SCALARS = [
    *(None, True, 0, -1, 10**30, 1.5, float("nan"), float("inf"), "", " ", "en", "a dog", "\0", "\ud83d", "a.jpg"),
    *("http://a.test/1.jpg", "http://[", "//", "../" * 9, "file://", "a" * 300, "['a' 'b']", "[{1: 2}]", '["a", null]'),
]


def damaged(content, rng):
    """With up to three bytes flipped or runs overwritten, inserted, dropped or repeated, or with its end cut off."""
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        # Headers are at the start, and they are where a parser has most to get wrong.
        at = rng.randrange(min(len(content), rng.choice([64, 512, 1 << 30, 1 << 30])) + 1)
        run, token = rng.choice([1, 2, 8, 64]), rng.choice(TOKENS)
        match rng.randrange(8):
            case 0 | 1:
                content[at : at + 1] = [byte ^ 1 << rng.randrange(8) for byte in content[at : at + 1]]
            case 2 | 3:
                content[at : at + len(token)] = token
            case 4:
                content[at:at] = token
            case 5:
                del content[at : at + run]
            case 6:
                content[at:at] = content[at : at + run]
            case 7:
                del content[at:]
    return bytes(content)


def any_value(rng, depth=3):
    match rng.randrange(4) if depth else 0:
        case 1:
            return [any_value(rng, depth - 1) for _ in range(rng.randrange(3))]
        case 2:
            return any_object(rng, depth - 1)
    return rng.choice(SCALARS)


def any_object(rng, depth=3):
    return {name: any_value(rng, depth) for name in rng.sample(NAMES, rng.randrange(6))}
