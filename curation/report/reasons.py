"""What the ledger's reasons mean, for people. Those not listed explain themselves."""

from http import HTTPStatus

MEANINGS = {
    "exact_duplicate": "the same pixels as the survivor, from another origin",
    "near_duplicate": "an edited copy of the survivor",
    "reviewed_same": "a reviewer found it the same as the survivor",
    "repeated_pair": "the same origin and text as an earlier row",
    "placeholder": "one picture from many origins under unrelated captions (filter.placeholders), or so reviewed",
    "placeholder_suspect": "late, unrelated captions for a published picture; held until `pairloom review` decides",
    "eval_overlap": "a copy of an image in an evaluation source (--exclude)",
    "image_too_small": "a side under filter.min_side",
    "extreme_aspect": "longer or taller than filter.max_aspect",
    "blank_image": "one flat colour (filter.blank)",
    "no_text": "no usable text (filter.require_text)",
    "short_text": "fewer words or characters than filter.min_words or filter.min_characters",
    "language": "a text in none of filter.languages",
    "blocked_host": "listed in filter.blocked_hosts",
    "blocked_hash": "listed in filter.blocked_hashes",
    "takedown": "removed on request (pairloom takedown)",
    "takedown_suspect": "resembles a removed image; held until `pairloom review` decides",
    "pixels_lost": "the rules now let it in, but staging no longer has its image; name its source again",
    "user_filter": "refused by filter.function",
    "low_score": "image and text agree less than filter.min_score or filter.top_share allow",
    "not_scored": "a score filter is on, but the text was not embedded (embed.texts_per_language, publish.max_texts)",
    "unwanted_content": "matches content.prompts or content.labels",
    "semantic_duplicate": "too like another sample to add anything (prune.similarity)",
    "no_concept": "names none of balance.concepts",
    "common_concept": "drawn out because its concepts are over balance.cap",
    "private_address": "a loopback or private address; fetch.allow_private=true allows those",
    "robots_disallowed": "the host's robots.txt forbids it",
    "robots_unavailable": "the host's robots.txt could not be read; a rerun tries again",
    "opted_out": "its site or page opts out, with a robots rule such as noai or a TDM reservation",
    "timeout": "no whole answer within the deadline; a rerun tries again",
    "rate_limited": "the host kept asking us to slow down; a rerun tries again",
    "not_an_image": "the bytes are in no image format",
    "truncated_image": "the file ends before the picture does",
    "corrupt_image": "the file is damaged",
    "corrupt_body": "a WARC record is not compressed as its header says",
    "packed_source": "a table, page or archive inside a tar; unpack it and name it as a source",
    "too_many_pixels": "refused before decoding",
    **{f"http_{status.value}": f"the host answered: {status.phrase}" for status in HTTPStatus},
}

# A report travels, so it never shows what the dataset was told to keep out.
NEVER_SHOWN = frozenset(
    {"blocked_host", "blocked_hash", "takedown", "takedown_suspect", "unwanted_content", "user_filter"}
)
