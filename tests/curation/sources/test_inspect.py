import gzip
import json

import pairloom
from pairloom.cli.main import main
from tests.curation.sources.making import folder_of, json_lines, picture, tar_of, write

SHOP = "sku,title_de,Bild,Preis\n1,<b>Gift</b>,http://a.test/a.jpg,3\n2,,http://a.test/b.jpg,4\n"


def test_it_shows_roles_what_is_unused_and_cleaned_pairs(tmp_path, capsys):
    path = str(write(tmp_path / "shop.csv", SHOP))
    assert main(["inspect", path, "--json", "--set", "source.id_column=sku"]) == 0
    (source,) = json.loads(capsys.readouterr().out)["sources"]
    assert [tuple(column.values()) for column in source["tables"][0]["columns"]] == [
        ("sku", "id", None),
        ("title_de", "text", "de"),
        ("Bild", "image URL", None),
        ("Preis", "unused", None),
    ]
    assert [(pair["text"], pair["lang"]) for pair in source["pairs"]] == [("Gift", "de"), (None, None)]
    assert (source["kind"], source["is_whole"], source["images_without_text"]) == ("text table", True, 1)
    assert main(["inspect", path]) == 0
    assert "http://a.test/a.jpg  [de] Gift" in capsys.readouterr().out


def test_exit_statuses(tmp_path, capsys):
    path = str(write(tmp_path / "shop.csv", SHOP))
    assert main(["inspect", path, "--set", "source.text_columns=titel_de"]) == 2
    assert "did you mean 'title_de'" in capsys.readouterr().err
    assert main(["inspect", str(tmp_path / "gone.csv")]) == 1


def test_only_the_start_of_a_source_is_read(tmp_path):
    """Each of these is cut short near its end, which a whole reading would find."""
    rows = [{"url": f"http://a.test/{n}.jpg", "text": "a dog"} for n in range(120_000)]
    members = {f"{n}.{suffix}": b"a dog" for n in range(400) for suffix in ("jpg", "txt")}
    files = {
        "a.jsonl.gz": gzip.compress(json_lines(rows).encode(), 1),
        "a.json": json.dumps(rows),
        "a.tar": tar_of(members),
    }
    sources = [write(tmp_path / name, content[:-20_000]) for name, content in files.items()]
    folder = folder_of(tmp_path / "in", {f"{n:04}.jpg": b"" for n in range(2100)} | {"0000.jpg": picture()})
    write(folder / "metadata.csv", "file_name,text\n0000.jpg,a dog\n")
    for source in pairloom.inspect([*sources, folder])["sources"]:
        assert (source["is_whole"], source["pairs"][0]["text"]) == (False, "a dog")
