import unicodedata

import ftfy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.curation.filters.settings import FilterSettings
from pairloom.curation.text.captions import Caption
from pairloom.curation.text.cleaning import clean
from pairloom.curation.text.settings import TextSettings
from pairloom.curation.text.words import word_count


def cleaned(text, lang=None, page_lang=None, kind="caption", **options):
    return clean(Caption(text, lang, kind), page_lang, TextSettings(**options))


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("Fish &amp;amp; chips at Bob&#39;s", "Fish & chips at Bob's"),
        ("<b>Red</b> bi<i>cycle</i><br/>on sale<script>x()</script>", "Red bicycle on sale"),
        ("&lt;p class=&quot;x&quot;&gt;A quiet lake&lt;/p&gt;", "A quiet lake"),
        ('A quiet lake <a href="http://a.te', "A quiet lake"),
        ("A **quiet** [lake](http://a.test/x)", "A quiet lake"),
        ("cafÃ© crÃ¨me â€“ Paris", "café crème – Paris"),
        ("Cafe\u0301\xa0au\tlait\r\n\0", "Café au lait"),
        ("\x1b[31mﬁre\x1b[0m en\xadgi\u200bne", "fire engine"),
        ("A dog in the sno�", "A dog in the sno"),
        ("A dog running on the beach.jpg", "A dog running on the beach"),
    ],
)
def test_texts_are_mended(raw, expected):
    assert cleaned(raw).text == expected


@pytest.mark.parametrize(
    "text",
    [
        "Red Bicycle",
        "R&D lab &notes, a < b and c > d <3 <Untitled>",
        "“Curly” quotes, 75 ℃, 60 m², ½ price",
        "红色的自行车，靠在墙上。",
        "猫",
        "赤い自転車",
        "จักรยานสีแดง",
        "कुल",
        "कल",
        "می\u200cخواهم",
        "Painter 👨\u200d🎨",
        "Photo of a dog",
        "Boeing 747-400 in 1994 1995 1996-2003, $1,299,000.00",
        "ISBN 978-3-16-148410-0, code 400-04986850, part no. 310-555-1234",
        "Woman on the phone 12345678",
        "Mobile 2019-2020 line-up",
        "Meet @anna at 10.30 on 2021-03-04, host 192.168.100.200",
        "Uses logo@2x.png as its icon",
        "spark plug 242-235-6660",
        "Bosch 242-235-6660 and hose 123-456-7890",
        "sizes 200-400-1000 mm",
        "Jars of 250-500-1000",
        "Cable 305-610-1220 mm",
        "Mobile 1920 1080 wallpaper",
        "Mobile: 1080 1920, phone 1125 2436 wallpaper",
        "Phone 2000-3000 mAh battery",
        "Last call 12.03.2021",
        "At +48.858370, +2.294481, up +1 200 000",
        "Sunset@St.Ives",
        "sunset@st.ives, SNOW@MT.FUJI, Sunset@Lake.It was cold, Live@Wembley.London",
        "By @anna@social.test and @anna.smith, see photo@3x.HEIC here",
    ],
)
def test_good_texts_are_left_exactly_as_they_are(text):
    assert cleaned(text).text == text


@pytest.mark.parametrize(
    ("issue", "texts"),
    [
        ("empty", [" ", "<br>", "&nbsp;"]),
        ("file_name", ["IMG_0042.jpg", "DSC01234", "my photo.PNG", "Screen Shot 2020-01-02 at 10.11.12 AM", "0f" * 16]),
        ("boilerplate", ["image", "Image 3 of 12", "[Photo]", "Click to enlarge!", "图片1", "Фото", "รูปภาพ", "N/A"]),
        ("url", ["https://a.test/page", "www.a.test"]),
        ("no_words", ["12345", "***", "anna@a.test"]),
        ("broken_encoding", ["M�dchen"]),
        ("too_short", ["x"]),
        ("too_long", ["word " * 500, "<" * 1_000_000]),
    ],
)
def test_useless_texts_are_discarded_with_a_reason(issue, texts):
    assert [cleaned(text)[::2] for text in texts] == [(None, issue)] * len(texts)


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("Write to anna.b+x@mail.a.test.", "Write to [email]."),
        ("请联系anna@a.test购买", "请联系[email]购买"),
        ("Flat to let, +44 (0)20 7946 0958, cheap", "Flat to let, [phone], cheap"),
        ("Plumber (212) 555-0147 or 1-800-555-0199", "Plumber [phone] or [phone]"),
        ("Bäckerei, Tel. 030/5550123", "Bäckerei, Tel. [phone]"),
        ("Call 555-0147 today", "Call [phone] today"),
        ("Anna@Shop.Co.Uk or INFO@SHOP.DE or Info@Shop.Com or a@studio.photography", " or ".join(["[email]"] * 4)),
        ("Ring +44 7700 900123 or +1 555 123 4567 or +47 22 12 34 56", "Ring [phone] or [phone] or [phone]"),
        ("Since +33 1 42 68 53 00 2019", "Since [phone] 2019"),
        ("Plumber 212-555-0147, or (555) 123-4567", "Plumber [phone], or [phone]"),
        (
            "Mobile 07911 123456, mobile 98765 43210, Mobile: 6123 4567",
            "Mobile [phone], mobile [phone], Mobile: [phone]",
        ),
        ("Call us at 555-123-4567 or phone 555-0147", "Call us at [phone] or phone [phone]"),
        ("TEL : + 6 03 5550 1234", "TEL : [phone]"),
        ("Тел. 8 (495) 123-45-67", "Тел. [phone]"),
        ("出售电话：13800000000", "出售电话：[phone]"),
    ],
)
def test_contacts_are_masked_unless_that_is_turned_off(raw, expected):
    assert cleaned(raw).text == expected
    assert cleaned(raw, mask_contacts=False).text == raw


def test_labels_and_printed_text_are_not_judged_as_captions():
    assert cleaned("logo", kind="label").text == cleaned("logo", drop_boilerplate=False).text == "logo"
    assert cleaned("total " * 5000 + "anna@a.test", kind="ocr").text.endswith("total [email]")


@pytest.mark.parametrize(
    ("text", "page_lang", "expected"),
    [
        ("A brown dog runs across the field", None, "en"),
        ("Ein brauner Hund läuft über die Wiese", None, "de"),
        ("A brown dog runs across the field", "de", "en"),
        ("Ein brauner Hund läuft über die Wiese", "en", "de"),
        ("daisy", None, "en"),
        ("Rathaus", "de-AT", "de"),
        ("Logo RP", "pl", "pl"),
        ("Fotballskole", "nb", "no"),
        ("red bicycle", "ru", "en"),
        ("Красный велосипед у стены", "en", "ru"),
        ("小狗在草地上", None, "zh"),
        ("東京駅", None, "ja"),
        ("東京", "ja", "ja"),
        ("赤い自転車", "zh", "ja"),
        ("จักรยานสีแดง", None, "th"),
        ("אופניים אדומים ליד הקיר", None, "he"),
    ],
)
def test_language_comes_from_the_text_helped_by_the_page(text, page_lang, expected):
    assert cleaned(text, page_lang=page_lang).lang == expected


@pytest.mark.parametrize(
    ("given_lang", "expected"),
    {"de-AT": "de", "DE": "de", "deu_Latn": "de", "German": "de", "iw": "he", "yue": "yue", "tl": "tl"}.items(),
)
def test_a_given_language_is_respected(given_lang, expected):
    assert cleaned("A brown dog runs across the field", given_lang).lang == expected


@pytest.mark.parametrize(
    "spellings", ["ga gle Irish", "tl fil tgl_Latn", "no nb nob", "ar arb_Arab", "sw swh ｓｗ SW.", "bh"]
)
def test_the_language_filter_and_the_ledger_spell_a_language_alike(spellings):
    usual, *others = spellings.split()
    assert {cleaned("A brown dog", tag).lang for tag in (usual, *others)} == {usual}
    assert set(FilterSettings(languages=[usual, *others[:1]]).languages) == {usual}


@pytest.mark.parametrize("given_lang", ["", "und", "unknown", "n/a", "nan", "7", "zz"])
def test_a_language_that_names_none_is_identified_instead(given_lang):
    assert cleaned("A brown dog runs across the field", given_lang).lang == "en"


def test_one_sentence_has_a_like_number_of_words_in_any_script():
    sentences = ["a dog runs on the grass .", "一只狗在草地上跑", "犬が芝生の上を走る", "สุนัขวิ่งอยู่บนสนามหญ้า"]
    assert all(5 <= word_count(sentence) <= 9 for sentence in sentences)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.text(st.characters() | st.sampled_from("<>&;@+1 \ud800")), st.none() | st.text(max_size=5))
def test_any_text_gives_a_storable_text_or_a_reason(text, lang):
    result = cleaned(text, lang, lang)
    assert (result.text is None) != (result.issue is None)
    assert result.lang.isalpha() and len(result.lang) <= 3
    if result.text:
        assert unicodedata.is_normalized("NFC", result.text)
        assert not {"Cc", "Cs"} & set(map(unicodedata.category, result.text))


@pytest.mark.parametrize("text", ["Mädchen läuft", "Красный велосипед", "红色的自行车", "it’s a café"])
@pytest.mark.parametrize("misread_as", ["utf-8", "latin-1", "sloppy-windows-1252"])
def test_the_guarded_repair_agrees_with_ftfy(text, misread_as):
    broken = text.encode().decode(misread_as)
    assert cleaned(broken).text == ftfy.fix_encoding(broken) == text
