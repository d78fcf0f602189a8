"""What the ledger's reasons mean, for people. Fetching and decoding failures explain themselves in `detail`."""

MEANINGS = {
    "exact_duplicate": "the same pixels as the survivor, from another origin",
    "near_duplicate": "an edited copy of the survivor",
    "repeated_pair": "the same origin and text as an earlier row",
    "placeholder": "one picture from many origins under unrelated captions (filter.placeholders)",
    "eval_overlap": "a copy of an image in an evaluation source (--exclude)",
    "image_too_small": "a side under filter.min_side",
    "extreme_aspect": "longer or taller than filter.max_aspect",
    "blank_image": "one flat colour (filter.blank)",
    "no_text": "no usable text (filter.require_text)",
    "short_text": "fewer words or characters than filter.min_words or filter.min_characters",
    "language": "a text in none of filter.languages",
    "blocked_host": "listed in filter.blocked_hosts",
    "blocked_hash": "listed in filter.blocked_hashes",
    "user_filter": "refused by filter.function",
    "low_score": "image and text agree less than filter.min_score or filter.top_share allow",
    "unwanted_content": "matches content.prompts or content.labels",
    "semantic_duplicate": "too like another sample to add anything (prune.similarity)",
    "no_concept": "names none of balance.concepts",
    "common_concept": "drawn out because its concepts are over balance.cap",
}

# A report travels, so it never shows what the dataset was told to keep out.
NEVER_SHOWN = frozenset({"blocked_host", "blocked_hash", "unwanted_content", "user_filter"})
