"""Parts of self-contained HTML pages without scripts. Arguments not named `*_html` are escaped."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

from matplotlib.figure import Figure

BASE_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2328; background: white; max-width: 1180px;
       margin: 2em auto; padding: 0 1em }
h1 { overflow-wrap: anywhere }
h2 { margin: 1.8em 0 .3em; border-bottom: 1px solid #d8dee4 }
p { color: #57606a; margin: .4em 0 .9em }
img { max-width: 100%; margin-bottom: 1.2em }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .8em; text-align: right; border-bottom: 1px solid #eaeef2; white-space: nowrap }
th:first-child, td:first-child { text-align: left }
"""


def render_page(title: str, style_html: str, body_html: str) -> str:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{BASE_STYLE}{style_html}</style>
<h1>{escape(title)}</h1>
{body_html}
</html>
"""


def render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return render_html_rows(header, map(render_cells, rows))


def render_cells(cells: Iterable[str]) -> str:
    return "".join(f"<td>{escape(cell)}</td>" for cell in cells)


def render_html_rows(header: Sequence[str], rows_html: Iterable[str], css_class: str = "") -> str:
    head = "".join(f"<th>{escape(cell)}</th>" for cell in header)
    rows = "".join(f"<tr>{row}</tr>\n" for row in (head, *rows_html) if row)
    return f'<div class="scroll {escape(css_class)}"><table>\n{rows}</table></div>'


def render_image(figure: Figure, description: str, image_format: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=image_format)
    return f'<img alt="{escape(description)}" src="{encode_data_url(f"image/{image_format}", buffer)}">\n'


def encode_data_url(media_type: str, buffer: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
