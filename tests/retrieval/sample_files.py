"""PDF and Word files, made for a test."""

import io

import docx
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

NAMESPACES = (
    nsdecls("w", "r", "m") + ' xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
)


def pdf(*pages, title="", **options):
    """Each page is a text, or a function that draws on a canvas."""
    stream = io.BytesIO()
    canvas = Canvas(stream, **options)
    canvas.setTitle(title)
    for page in pages:
        page(canvas) if callable(page) else write(canvas, 700, page)
        canvas.showPage()
    canvas.save()
    return stream.getvalue()


def write(canvas, y, text, size=10, font="Helvetica", x=72, mode=0):
    lines = canvas.beginText(x, y)
    lines.setFont(font, size)
    lines.setTextRenderMode(mode)
    lines.textLines(text)
    canvas.drawText(lines)


def scan(canvas):
    canvas.drawImage(ImageReader(Image.new("L", (4, 4), 200)), 0, 0, 595, 842)


def word(body="", footnote=None, edit=None):
    """`body` and `footnote` are XML. `edit` changes the document through python-docx."""
    document = docx.Document()
    document.element.body[:0] = list(parse_xml(f"<w:body {NAMESPACES}>{body}</w:body>"))
    if footnote:
        xml = f'<w:footnotes {NAMESPACES}><w:footnote w:id="7">{footnote}</w:footnote></w:footnotes>'
        part = Part(PackURI("/word/footnotes.xml"), "application/xml", xml.encode(), document.part.package)
        document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    if edit:
        edit(document)
    document.save(stream := io.BytesIO())
    return stream.getvalue()


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(*parts):
    return f"<w:p>{''.join(part if part.startswith('<') else run(part) for part in parts)}</w:p>"
