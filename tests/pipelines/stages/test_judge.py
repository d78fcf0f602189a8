import hashlib
import json
from collections import Counter

import numpy as np
import pytest

import pairloom
from pairloom.curation.core.tables import vector_matrix
from pairloom.curation.dataset.verify import problems
from tests.curation.fetching.web import Site
from tests.drawing import WORDS, encoded, jpeg, picture, rows, write_table
from tests.upkeep import in_this_process  # noqa: F401


def curate(source, out, settings, **options):
    dataset = pairloom.curate(source, out, settings={"dedup.near": False} | settings, **options)
    assert problems(dataset) == []
    return dataset


def reasons(dataset):
    return dataset.ledger()["reason"].to_pylist()


def test_datacomp_preset_is_fair_to_unspaced_scripts_and_can_be_loosened(tmp_path):
    table = [
        ((200, 300), "A boat on the river", "en", None),
        ((199, 300), "A boat on the river", "en", "image_too_small"),
        ((200, 601), "A boat on the river", "en", "extreme_aspect"),
        ((200, 600), "Wooden boat", "en", "short_text"),
        ((200, 300), "IMG_0042.jpg", "en", "no_text"),
        ((200, 300), "Ein Boot auf dem Fluss", "de", "language"),
        ((200, 300), "一艘木船停在安静的河边", "zh", "language"),
    ]
    pairs = [{"image": jpeg(n, size), "text": text, "lang": lang} for n, (size, text, lang, _) in enumerate(table)]
    source = write_table(tmp_path / "a.parquet", pairs)
    assert reasons(curate(source, tmp_path / "out", {}, presets=["datacomp-basic"])) == [row[3] for row in table]
    loosened = curate([], tmp_path / "out", {"filter.languages": "EN, zh-CN"})
    assert reasons(loosened)[1::5] == ["image_too_small", None]
    assert loosened.report()["changes"]["settings"] == {"filter.languages": [["en"], ["en", "zh"]]}


def test_block_lists_as_people_write_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sums.txt").write_bytes(
        f"\ufeff# listed\r\n{hashlib.sha256(jpeg(1)).hexdigest().upper()}  a.jpg\r\n\r\n".encode()
    )
    urls = [
        {"url": f"http://{host}/a.jpg"} for host in ("blocked.invalid", "CDN.Blocked.invalid.:80", "bücher.invalid")
    ]
    sources = [write_table("urls.parquet", urls), write_table("images.parquet", [{"image": jpeg(n)} for n in (1, 2)])]
    settings = {
        "filter.blocked_hosts": "https://*.blocked.invalid/, xn--bcher-kva.invalid",
        "filter.blocked_hashes": "@sums.txt",
    }
    dataset = curate(sources, "out", settings)
    assert reasons(dataset) == ["blocked_host"] * 3 + ["blocked_hash", None]
    assert "data:image" not in dataset.store.read(dataset.manifest.report_page.path).decode()
    monkeypatch.chdir("/")
    assert curate([], tmp_path / "out", {}).version == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"filter.blocked_hosts": "example.invalid/gallery"}, "not a host name"),
        ({"filter.blocked_hashes": "abc"}, "not a SHA-256"),
        ({"filter.languages": "english"}, "not a language code"),
        ({"filter.min_score": 0}, "add --embed"),
        ({"filter.function": "missing.py:keep"}, "cannot be loaded"),
        ({"content.classifier": "x"}, "go together"),
        ({"balance.concepts": "missing.txt"}, "cannot read"),
    ],
)
def test_a_filter_that_could_not_work_is_refused_before_any_work(tmp_path, settings, message):
    with pytest.raises(pairloom.UsageError, match=message):
        curate(write_table(tmp_path / "a.parquet", rows([1])), tmp_path / "out", settings)
    assert not (tmp_path / "out").exists()


def test_own_function_sees_the_row_and_runs_again_when_edited(tmp_path):
    table = [{"image": jpeg(n, (64 + n, 64)), "text": "A red boat", "licence": "cc" if n else "none"} for n in range(3)]
    source, code, out = write_table(tmp_path / "a.parquet", table), tmp_path / "mine.py", tmp_path / "out"
    settings = {"filter.function": f"{code}:keep"}
    code.write_text("def keep(pair):\n    return pair.extra['licence'] == 'cc'\n")
    assert reasons(curate(source, out, settings)) == ["user_filter", None, None]
    code.write_text("def keep(pair):\n    return pair.image.width < 66\n")
    assert reasons(curate(source, out, settings)) == [None, None, "user_filter"]
    with pytest.raises(pairloom.UsageError, match=r"give that filter\.function again"):
        curate(source, out, {})
    code.write_text("def keep(pair):\n    pass\n")
    with pytest.raises(pairloom.PairloomError, match=r"a\.parquet#1.*returned None"):
        curate(source, out, settings)
    assert len(curate(source, out, {"filter.function": None})) == 3


def test_filters_on_embeddings(tmp_path, reference):
    """One dataset for all of them, since each rerun also shows that a filter can be taken back."""
    bare = {"id": "bare", "image": jpeg(150), "captions": []}
    source, out = write_table(tmp_path / "a.parquet", [*rows(range(150)), bare]), tmp_path / "out"
    whole = curate(source, out, {"embed.model": reference}, embed=True)
    scored = [row for row in whole.ledger().to_pylist() if row["text"]]

    top = curate([], out, {"filter.top_share": 0.2})
    for lang in ("en", "de"):
        ranked = sorted((row for row in scored if row["lang"] == lang), key=lambda row: -row["score"])
        kept = {row["text"] for row in top.ledger().to_pylist() if row["lang"] == lang and row["verdict"] == "kept"}
        assert kept == {row["text"] for row in ranked[:30]}
    assert sum(map(len, top.samples()["texts"].to_pylist())) == 60

    least = float(np.median([row["score"] for row in scored]))
    above = curate([], out, {"filter.top_share": None, "filter.min_score": least})
    assert reasons(above) == [*("low_score" if row["score"] < least else None for row in scored), None]

    vectors = np.array(whole.embeddings()["image_embedding"].to_pylist())
    cosines = np.triu(vectors @ vectors.T, 1)
    closest, ids = np.sort(cosines, axis=None)[-2:], whole.samples()["id"].to_pylist()
    pruned = curate(
        [], out, {"filter.min_score": None, "prune.similarity": float(closest.mean()), "prune.cluster_size": 60}
    )
    (gone,) = {(row["id"], row["reason"]) for row in pruned.ledger().to_pylist() if row["reason"]}
    assert gone in {(ids[row], "semantic_duplicate") for row in np.unravel_index(cosines.argmax(), cosines.shape)}

    prompts = {"content.prompts": ["red boat"], "content.neutral_prompts": ["stone garden"]}
    curate([], out, {"prune.similarity": None, "content.threshold": 0.999} | prompts)
    cached = whole.store.read_table(str(next(out.glob("staging/embeddings/*/prompts/text/*"))))
    unwanted, neutral = vector_matrix(cached["vector"]).astype(float)
    chances = 1 / (1 + np.exp(whole.manifest.reference.scale * vectors @ (neutral - unwanted)))
    threshold = float(np.sort(chances)[-11:-9].mean())
    clean = curate([], out, {"content.threshold": threshold})
    assert clean.samples()["sample"].to_pylist() == whole.samples()["sample"].filter(chances < threshold).to_pylist()
    assert set(reasons(clean)) == {None, "unwanted_content"} and len(clean) == 141


def test_any_transformers_classifier_filters_by_label(tmp_path):
    import torch
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    torch.manual_seed(0)
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    config = ViTConfig(image_size=32, initializer_range=1.0, id2label={0: "fine", 1: "Bad, worse"}, **shape)
    model, processor = ViTForImageClassification(config).eval(), ViTImageProcessor(size={"height": 32, "width": 32})
    for part in (model, processor):
        part.save_pretrained(tmp_path / "model")
    source = write_table(tmp_path / "a.parquet", [{"image": encoded(picture(n), "PNG")} for n in range(20)])
    settings = {"content.classifier": tmp_path / "model", "content.labels": "bad", "content.threshold": 0.5}
    with pytest.raises(pairloom.UsageError, match="no label 'nsfw'; the classifier has fine"):
        curate(source, tmp_path / "out", settings | {"content.labels": "nsfw"})
    with torch.no_grad():
        chances = model(**processor([picture(n) for n in range(20)], return_tensors="pt")).logits.softmax(1)[:, 1]
    dropped = [reason == "unwanted_content" for reason in reasons(curate(source, tmp_path / "out", settings))]
    clear = [
        (chance > 0.5, was) for chance, was in zip(chances.tolist(), dropped, strict=True) if abs(chance - 0.5) > 0.3
    ]
    assert set(clear) == {(True, True), (False, False)}


def test_balancing_keeps_the_tail_and_caps_the_head(tmp_path):
    texts = ["A Dog, running"] * 300 + ["a dog with an okapi"] * 10 + ["hotdogs for sale"] * 5
    table = [{"image": jpeg(n, (32, 32)), "text": text, "lang": "en"} for n, text in enumerate(texts)]
    (tmp_path / "concepts.txt").write_text("dog\nOkapi\n")
    settings = {"balance.concepts": tmp_path / "concepts.txt", "balance.cap": 60}
    dataset = curate(write_table(tmp_path / "a.parquet", table), tmp_path / "out", settings)
    fates = Counter(zip(texts, reasons(dataset), strict=True))
    assert (fates["a dog with an okapi", None], fates["hotdogs for sale", "no_concept"]) == (10, 5)
    assert 40 < fates["A Dog, running", None] == 300 - fates["A Dog, running", "common_concept"] < 80
    assert curate([], tmp_path / "out", {}, workers=3).version == 1


def test_a_notice_under_unrelated_captions_is_dropped_and_a_popular_photo_is_not(tmp_path):
    rng = np.random.default_rng(0)
    vocabulary = [first + second for first in WORDS for second in WORDS]
    with Site() as site:
        table = [
            {
                "url": f"{site.url}/{name}-{n}/{seed}.jpg",
                "text": " ".join([*rng.choice(vocabulary, 3), *common]),
                "lang": "en",
            }
            for name, seed, common in (("dead", 1, []), ("popular", 2, ["lighthouse"]))
            for n in range(50)
        ]
        table += [{"url": f"{site.url}/3.jpg", "text": word, "lang": "en"} for word in vocabulary[:50]]
        dataset = curate(write_table(tmp_path / "a.parquet", table), tmp_path / "out", {"fetch.allow_private": True})
    assert reasons(dataset) == ["placeholder"] * 50 + [None] + ["exact_duplicate"] * 49 + [None] * 50


def test_dry_run_estimates_from_a_part_and_writes_nothing(tmp_path):
    table = [{"image": b"?" if n % 7 < 2 else jpeg(n, (48, 48)), "text": f"boat {n}"} for n in range(3000)]
    source, settings = write_table(tmp_path / "a.parquet", table), {"dedup.near": False}
    estimate = pairloom.dry_run(source, tmp_path / "out", settings=settings)
    assert not (tmp_path / "out").exists() and json.dumps(estimate)
    assert estimate["rows"] == 3000 and estimate["rows_tried"] < 600
    dataset = curate(source, tmp_path / "out", settings)
    assert estimate["samples"] == pytest.approx(len(dataset), rel=0.1)
    assert estimate["reasons"]["not_an_image"] == pytest.approx(3000 - len(dataset), rel=0.2)
    published = sum(blob.size for part in dataset.manifest.parts for blob in part.blobs)
    assert estimate["published_bytes"] == pytest.approx(published, rel=0.15)
