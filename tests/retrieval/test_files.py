"""Documents from PDF, Word and HTML files, from folders of them, and from tables."""

import gzip
import io
import json
import os
import signal
import zipfile

import pypdfium2
import pytest
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Table

from reticent.errors import InputError
from reticent.retrieval.files import limits
from reticent.retrieval.files.worker import Worker, parse
from reticent.retrieval.reading import read_documents
from reticent.settings.policy import Dataset
from retrieval.sample_files import paragraph, pdf, run, scan, word, write

DOSES = """\
| Drug | Adult | Child |
| --- | --- | --- |
| Amoxicillin | 500 mg | 25 mg/kg |
| Amoxicillin | Not with warfarin | Not with warfarin |"""
OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)


def folder(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def read(path, **flags):
    return read_documents(Dataset(path=path, **flags), ["public"])


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<h1>A<br>b</h1><p>c<p>d<br>e<h3><span>f</span></h3>", "# A b\n\nc\n\nd\ne\n\n### f"),
        ("<ul><li>a<ul><li>b</ul><li><p>c</ul><ol start=3><li>d<li>e</ol>", "- a\n  - b\n- c\n3. d\n4. e"),
        (
            "10<sup>9</sup>/L, 10<sup>-</sup><sup>3</sup>, 1<sup>st</sup>, H<sub>2</sub>O",
            "10^9/L, 10^-3, 1st, H2O",
        ),
        ("<math><msup><mn>10</mn><mn>9</mn></msup></math>", "10 ^9"),
        ("<b>war</b>farin<div>a</div><x-y>b</x-y><x-y>c</x-y>", "warfarin\n\na\n\nb c"),
        ("<p style='display:flex'><span>Name</span><span>Ada</span>", "Name Ada"),
        ("<style>i{margin-right:4px}</style><i>Name</i>Ada", "Name Ada"),
        ("<del>50</del><ins>5</ins> mg <s>daily</s><span style='text-decoration:line-through'>x", "5 mg"),
        (
            "<style>.a,#b{display:none}</style>a<p class=a>x<p id=b>x<p hidden>x<!--x--><script>x</script>",
            "a",
        ),
        (
            "<style>p{display:none} .on{display:block} @media print{i{display:none}}</style><p class=on><i>a",
            "a",
        ),
        ("<a href='a.html'>first_file *</a> anti&shy;body &lt;5", "first_file * antibody <5"),
        ("<input value=71><input type=checkbox checked>a<select><option>x<option selected>b", "71 ☒ a b"),
        ("50 <font face=Symbol>m</font>g", "50 μg"),
        ("<p># of doses", "\u00a0# of doses"),
        ("<pre>a\n  b</pre></body></html>c", "a\nb\n\nc"),
        ("<table><tr><td><h2>A</h2><p>b<td>c<tr><td>d<td>e</table>", "## A\n\nb\n\nc\n\nd\n\ne"),
        (
            "<table><tr><th>Drug<th>Adult<th>Child<tr><td rowspan=2>Amoxicillin<td>500 mg<td>25 mg/kg"
            "<tr hidden><td>x<tr><td colspan=2>Not with<br>warfarin</table>",
            DOSES,
        ),
        (
            "<table><tr><td>a|b<td>c<tr><td>d<td><table><tr><td>1<td>2<tr><td>3<td>4</table></table>",
            "| a¦b | c |\n| --- | --- |\n| d | 1, 2; 3, 4 |",
        ),
    ],
)
def test_html_is_read_as_it_shows(page, text):
    assert parse(page.encode(), "html").text == text


@pytest.mark.parametrize(
    ("start", "encoding"),
    [
        ("", "utf-8"),
        ("", "utf-16"),
        ("<meta charset=koi8-r>", "koi8-r"),
        ('<meta http-equiv=Content-Type content="text/html; charset=windows-1251">', "cp1251"),
    ],
)
def test_html_is_decoded_as_it_declares(start, encoding):
    content = parse(f"{start}<title>Доза</title><p>Привет".encode(encoding), "html")
    assert (content.title, content.text, content.warnings) == ("Доза", "Привет", [])


def test_html_that_declares_latin_1_keeps_its_dashes():
    assert parse("<meta charset=iso-8859-1>5–10 µg…".encode("cp1252"), "html").text == "5–10 µg…"


def test_html_that_loses_something_says_so():
    content = parse("<title>Untitled 1</title>5 µg<iframe src=a.html></iframe>".encode("cp1252"), "html")
    assert content.title == ""
    assert ["charset" in content.warnings[0], "frame" in content.warnings[1]] == [True, True]


def test_word_is_read_with_its_changes_accepted():
    box = f"<w:txbxContent>{paragraph('Allergy: latex')}</w:txbxContent>"
    raised = '<w:vertAlign w:val="superscript"/>'
    body = [
        paragraph("Give ", f"<w:del>{run('50')}</w:del>", f"<w:ins>{run('5')}</w:ins>", " mg"),
        paragraph(f"<w:moveFrom>{run('x')}</w:moveFrom><w:moveTo>{run('moved')}</w:moveTo>"),
        paragraph(run("x", "<w:vanish/>"), run("x", "<w:strike/>"), run("live", '<w:strike w:val="0"/>')),
        paragraph(
            "10", run("1", raised), run("2", raised), "/L", '<w:r><w:footnoteReference w:id="7"/></w:r>'
        ),
        paragraph("a", "<w:r><w:tab/></w:r>", "b", "<w:r><w:noBreakHyphen/></w:r>", "c"),
        paragraph(
            '<w:r><w:sym w:font="Symbol" w:char="F0B3"/></w:r>', run("m", '<w:rFonts w:ascii="Symbol"/>')
        ),
        f"<w:sdt><w:sdtContent>{paragraph('In a control')}</w:sdtContent></w:sdt>",
        f"<w:sdt><w:sdtPr><w:showingPlcHdr/></w:sdtPr><w:sdtContent>{paragraph('x')}</w:sdtContent></w:sdt>",
        paragraph(
            f"<w:r><mc:AlternateContent><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback>"
            "</mc:AlternateContent></w:r>"
        ),
        paragraph(
            "<w:r><w:fldChar><w:ffData><w:checkBox><w:default w:val='0'/><w:checked/></w:checkBox></w:ffData>"
            "</w:fldChar></w:r><w:r><w:instrText>FORMCHECKBOX</w:instrText></w:r>",
            "Smoker",
        ),
        paragraph("<m:f><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"),
        "<w:altChunk/>",
    ]
    content = parse(word("".join(body), footnote=paragraph("Fasting.")), "docx")
    assert content.text.split("\n\n") == [
        *("Give 5 mg", "moved", "live", "10^12/L [1]", "[1] Fasting.", "a b-c", "≥μ", "In a control"),
        *("Allergy: latex", "☒ Smoker", "(1)/(2)"),
    ]
    assert "embedded" in content.warnings[0]


def test_word_keeps_its_headers_headings_lists_and_tables():
    def edit(document):
        document.core_properties.title = "sepsis"
        section = document.sections[0]
        section.header.paragraphs[0].text = "Ada Smith"
        section.footer.paragraphs[0].text = "Ward 3"
        section.first_page_header.paragraphs[0].text = "Switched off"
        document.styles.add_style("Hidden", 1).font.hidden = True
        document.styles.add_style("Chapter", 1).base_style = document.styles["Heading 2"]
        for text, style in (("Sepsis", "Title"), ("x", "Hidden"), ("Doses", "Chapter")):
            document.add_paragraph(text, style)
        for text in "ab":
            document.add_paragraph(text, "List Bullet")
        table = document.add_table(3, 3)
        for cell, text in zip(
            table._cells, ["Drug", "Adult", "Child", "Amoxicillin", "500 mg"], strict=False
        ):
            cell.text = text
        table.cell(1, 2).add_table(1, 1).cell(0, 0).text = "25 mg/kg"
        table.cell(1, 0).merge(table.cell(2, 0))
        table.cell(2, 1).merge(table.cell(2, 2)).text = "Not with warfarin"

    content = parse(word(edit=edit), "docx")
    assert content.text == f"Ada Smith\n\n# Sepsis\n\n## Doses\n\n- a\n- b\n\n{DOSES}\n\nWard 3"
    assert content.title == "sepsis"


def test_word_loads_no_external_entity(tmp_path):
    (tmp_path / "other.txt").write_text("Zqxother")
    doctype = f'<!DOCTYPE d [<!ENTITY e SYSTEM "{(tmp_path / "other.txt").as_uri()}">]><w:document'
    with zipfile.ZipFile(io.BytesIO(word(paragraph("a ENTITY")))) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    main = parts["word/document.xml"].replace(b"ENTITY", b"&e;").replace(b"<w:document", doctype.encode())
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as new:
        for name, data in (parts | {"word/document.xml": main}).items():
            new.writestr(name, data)
    assert parse(stream.getvalue(), "docx").text == "a"


def test_a_pdf_keeps_its_pages_headings_and_whole_words():
    registerFont(TTFont("Vera", "Vera.ttf"))

    def first(canvas):
        write(canvas, 760, "Sepsis", 18)
        write(canvas, 730, "Doses", font="Helvetica-Bold")
        write(
            canvas,
            700,
            "Give a beta-blocker to each of the patients, and then an anti-\n"
            "coagulant for as long as is needed, which is most often for 5-\n"
            "10 days, and only after that should you ever stop the beta-\n"
            "blocker.",
        )
        write(canvas, 630, "• ﬁrst\n• ﬂuids", font="Vera")
        count = canvas.beginText(72, 580)
        count.textOut("150 x 10")
        count.setRise(4)
        count.setFont("Helvetica", 7)
        count.textOut("9")
        canvas.drawText(count)

    content = parse(pdf(first, "", "Last", "", title="Sepsis"), "pdf")
    assert content.text == (
        "# Sepsis\n\n## Doses\n\nGive a beta-blocker to each of the patients, and then an anticoagulant for "
        "as long as is needed, which is most often for 5-10 days, and only after that should you ever stop "
        "the beta-blocker.\n\n- first\n- fluids\n\n150 x 10^9\f\fLast\f\f"
    )
    assert content.title == "Sepsis"
    assert content.warnings == ["page(s) 2, 4 have no text, and may be scans; run OCR on them"]


def test_a_title_that_the_text_does_not_bear_out_is_dropped():
    assert parse(pdf("Letter about Ada Smith", title="Letter about Bob Jones"), "pdf").title == ""


@pytest.mark.parametrize("angle", [0, 90])
def test_a_ruled_table_in_a_pdf_is_a_table(angle):
    def draw(canvas, lines):
        rows = [
            ["Drug", "Adult", "Child"],
            ["Amoxicillin", "500 mg", "25 mg/kg"],
            ["", "Not with warfarin", ""],
        ]
        spans = [("SPAN", (0, 1), (0, 2)), ("SPAN", (1, 2), (2, 2))]
        table = Table(rows, 90, style=[(lines, (0, 0), (-1, -1), 0.5, "black"), *spans])
        canvas.translate(200, 400)
        canvas.rotate(angle)
        table.wrapOn(canvas, 400, 400)
        table.drawOn(canvas, 0, 0)

    ruled, boxed, _ = parse(pdf(lambda c: draw(c, "GRID"), lambda c: draw(c, "BOX")), "pdf").text.split("\f")
    assert ruled == DOSES
    assert boxed.startswith("Drug Adult Child\n")


def test_struck_and_hidden_text_of_a_pdf_is_not_live():
    def marked(canvas):
        write(canvas, 700, "Give 50 5 mg")
        start = 72 + canvas.stringWidth("Give ", "Helvetica", 10)
        canvas.line(start, 703, start + 11, 703)
        canvas.line(72, 698, 130, 698)  # an underline
        write(canvas, 650, "Axis")
        canvas.line(20, 653, 400, 653)  # a chart's grid
        write(canvas, 600, "Transparent", mode=3)
        write(canvas, 900, "Off the page")
        canvas.setFillColor("white")
        write(canvas, 550, "White")

    def recognised(canvas):
        scan(canvas)
        write(canvas, 700, "From OCR", mode=3)

    content = parse(pdf(marked, recognised), "pdf")
    assert content.text == "Give 5 mg\n\nAxis\fFrom OCR\f"
    assert [warning[:23] for warning in content.warnings] == [
        "page(s) 1 have text tha",
        "page(s) 2 are pictures ",
    ]


def test_annotations_add_text_to_a_pdf_and_strike_it_out():
    def annotated(canvas):
        write(canvas, 700, "Live\nOld")
        canvas.highlightAnnotation("", (70, 686, 100, 696))
        canvas.freeTextAnnotation("Typed in", "/Helv 10 Tf", (70, 500, 200, 520))

    assert parse(pdf(annotated).replace(b"/Highlight", b"/StrikeOut"), "pdf").text == "Live\n\nTyped in\f"


def test_a_pdf_form_gives_its_values():
    def form(canvas):
        canvas.acroForm.textfield(name="f1", tooltip="Name:", value="Ada Smith", y=700)
        canvas.acroForm.textfield(name="Empty", y=650)
        canvas.acroForm.checkbox(name="Smoker", checked=False, y=600)
        canvas.acroForm.choice(name="Ward", value="B", options=["A", "B"], y=550)
        for number, side in enumerate(("left", "right")):
            canvas.acroForm.radio(name="Side", value=side, selected=side == "right", y=500 - 40 * number)

    assert parse(pdf(form), "pdf").text == "Name: Ada Smith\n☐ Smoker\nWard: B\nSide: right\f"


def test_a_folder_is_read_once_and_names_each_file_that_it_skips(tmp_path, caplog, monkeypatch):
    with zipfile.ZipFile(bomb := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", "a")
        archive.filelist[0].file_size = 2**30
    long = pypdfium2.PdfDocument.new()
    for _ in range(limits.MAX_PAGES + 1):
        long.new_page(9, 9).close()
    long.save(pages := io.BytesIO())
    good = {"cardio/a.pdf": pdf("One", scan), "cardio/a.docx": word(paragraph("Two")), "a.txt": " Three\r\n"}
    good |= {"b.HTM.gz": gzip.compress(b"<font>" * 2000 + b"Four"), "c.v2.md": "# Five"}
    bad = {
        "scan.pdf": (pdf(scan), "may be a scan"),
        "locked.pdf": (pdf("Zqxnote", encrypt="word"), "needs a password"),
        "locked.docx": (OLD_OFFICE, "needs a password"),
        "cut.pdf": (pdf("Zqxnote")[:300], "damaged"),
        "cut.docx": (good["cardio/a.docx"][:3000], "damaged"),
        "bomb.docx": (bomb.getvalue(), "200 times its size"),
        "long.pdf": (pages.getvalue(), "2,000 pages"),
        "huge.pdf": (b"", "128 MiB"),
        "empty.pdf": (b"", "empty"),
        "app.html": ("<script>Zqxnote</script>", "no text"),
        "blank.txt": (" \n", "no text"),
        "old.doc": (OLD_OFFICE, "old .doc"),
        "photo.png": (b"\x89PNG", "type is not read"),
        "staff.csv": ("name,ward\nZqxnote,3\n", "it is a table"),
    }
    folder(tmp_path, good | {name: content for name, (content, _) in bad.items()})
    os.truncate(tmp_path / "huge.pdf", 2**34)
    (tmp_path / "link").symlink_to(tmp_path)
    documents = read(tmp_path, subject="folder")
    monkeypatch.setattr(Worker, "parse", lambda *_: pytest.fail("parsed twice"))
    assert {one.id: (one.text, one.subject, *one.metadata.values()) for one in documents} == {
        "a": ("Three", "", "a.txt", "txt"),
        "b.HTM": ("Four", "", "b.HTM.gz", "html"),
        "c.v2": ("# Five", "", "c.v2.md", "md"),
        "cardio/a.docx": ("Two", "cardio", "cardio/a.docx", "docx", "cardio"),
        "cardio/a.pdf": ("One\f\f", "cardio", "cardio/a.pdf", "pdf", "cardio"),
    }
    assert {one.source for one in documents} == {documents.source} == {str(tmp_path.resolve())}
    assert documents.skipped_ids == {name for name in bad if name.endswith(("pdf", "docx", "html"))} | {
        "link/",
        "blank",
    }
    for name, (_, cause) in (bad | {"link": (0, "linked folder"), "cardio/a.pdf": (0, "page(s) 2")}).items():
        (warning,) = [one for one in caplog.messages if one.startswith(f"{tmp_path / name}: ")]
        assert cause in warning
    assert "Zqxnote" not in caplog.text


def test_a_file_that_hangs_or_crashes_its_parser_costs_only_itself(tmp_path, monkeypatch):
    folder(tmp_path, {"slow.html": "<p>a" * 500_000, "quick.html": "a"})
    worker = Worker()
    with monkeypatch.context() as patch, pytest.raises(InputError, match="seconds"):
        patch.setattr(limits, "MAX_SECONDS", 0.05)
        worker.parse(tmp_path / "slow.html", "html")
    assert worker.parse(tmp_path / "quick.html", "html").text == "a"
    worker._process.send_signal(signal.SIGSEGV)
    with pytest.raises(InputError, match="damaged"):
        worker.parse(tmp_path / "quick.html", "html")


def test_files_that_do_not_fit_in_memory_are_parsed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CACHED", 0)
    monkeypatch.setattr(Worker, "parse", lambda _, path, kind: parse(path.read_bytes(), kind))
    documents = read(folder(tmp_path, {"a.html": "<p>One"}))
    folder(tmp_path, {"a.html": "<p>Two"})
    assert [one.text for one in documents] == ["Two"]
    folder(tmp_path, {"a.html": ""})
    with pytest.raises(InputError, match=r"a\.html: it is empty"):
        list(documents)


def test_many_skipped_files_are_counted(tmp_path, caplog):
    read(folder(tmp_path, {"a.txt": "a", "z.doc": "a"} | {f"{n}.png": "a" for n in range(25)}))
    assert caplog.text.count(".png: skipped") == 20
    assert "and 5 more file(s)" in caplog.text
    assert "z.doc" in caplog.text


def test_a_folder_can_be_filtered_and_can_name_readers(tmp_path):
    folder(tmp_path, {"cardio/a.txt": "a", "cardio/b.md": "b", "onco/c.md": "c"})
    documents = read_documents(Dataset(path=tmp_path, where=("type = md",)), readers_column="folder")
    assert [(one.id, *one.readers) for one in documents] == [("cardio/b", "cardio"), ("onco/c", "onco")]


@pytest.mark.parametrize(
    ("name", "content", "ids"),
    [
        ("note.txt", "Patient, Ada Smith\nShe is well.", ["note"]),
        ("note.md", "| id | text |\n| --- | --- |\n| 1 | a |", ["note"]),
        ("note.html", "<p>id, text, note", ["note.html"]),
        ("export.txt", "Ward 3\n\nNote ID\tText\n1\ta\n2\tb\n", ["1", "2"]),
        ("export.txt", '{"id": 1, "text": "a"}\n', ["1"]),
    ],
)
def test_one_file_is_one_document_unless_it_is_a_table(tmp_path, name, content, ids):
    assert [one.id for one in read(folder(tmp_path, {name: content}) / name)] == ids


def test_one_file_that_cannot_be_read_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"a\.doc: it is an old \.doc file"):
        read(folder(tmp_path, {"a.doc": OLD_OFFICE}) / "a.doc")
    os.truncate(folder(tmp_path, {"a.html": ""}) / "a.html", 2**34)
    with pytest.raises(InputError, match=r"a\.html: it passes the limit of 32 MiB"):
        read(tmp_path / "a.html")
    with pytest.raises(InputError, match=r"holds no \.pdf"):
        read(tmp_path)


def test_a_folder_of_parts_stays_a_table(tmp_path, caplog):
    folder(tmp_path, {"1.csv": "id,text\n1,a\n", "2.csv": "id,text\n2,b\n", "key.pdf": pdf("a")})
    assert [one.id for one in read(tmp_path)] == ["1", "2"]
    assert "key.pdf: skipped" in caplog.text


def test_a_table_gives_the_metadata_that_is_named(tmp_path):
    path = folder(tmp_path, {"a.csv": "id,text,Ward,year\n1,a,3,2020\n2,b,,2021\n3,,4,2022\n"}) / "a.csv"
    documents = read_documents(path, ["public"], metadata=["ward"], source_name="ehr")
    assert [(one.metadata, one.source) for one in documents] == [({"Ward": "3"}, "ehr"), ({}, "ehr")]
    assert documents.skipped_ids == {"3"}
    with pytest.raises(InputError, match="no column `month`; name one with --metadata"):
        read_documents(path, ["public"], metadata=["month"])


@pytest.mark.parametrize(
    ("cell", "subject"),
    [
        ("P0042; P0077", "P0042; P0077"),
        ("P0042;N/A;P0042;", "P0042"),
        (["P0042", 7.0, None], "P0042; 7"),
        ("['P0042', 'P0077']", "P0042; P0077"),
        ("[7.0, 8]", "7; 8"),
        ("Smith, Ada", "Smith, Ada"),
        ([], ""),
    ],
)
def test_a_document_may_have_several_subjects(tmp_path, cell, subject):
    path = folder(tmp_path, {"a.jsonl": json.dumps({"id": 1, "text": "a", "subject": cell})}) / "a.jsonl"
    assert [one.subject for one in read(path)] == [subject]


def test_subjects_that_are_listed_in_another_way_get_a_warning(tmp_path, caplog):
    read(folder(tmp_path, {"a.csv": 'id,text,subject\n1,a,"P0042 and P0077"\n'}) / "a.csv")
    assert "put semicolons between" in caplog.text
