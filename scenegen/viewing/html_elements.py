"""Elements of a self-contained HTML page without scripts. Text arguments are escaped; HTML arguments are not."""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from scenegen.viewing.output_paths import GENERATOR_TAG

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: white; max-width: 1200px; margin: 1.5em auto;
  padding: 0 12px; overflow-wrap: break-word }
h1 { font-size: 1.6em; line-height: 1.2 } h2 { border-bottom: 1px solid #ccd; margin-top: 2em }
h3 { margin: 2em 0 0.4em }
p, li { max-width: 52em } ul { padding-left: 1.2em } nav a { display: inline-block; margin-right: 1em }
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(360px, 100%), 1fr)); gap: 12px 24px;
  align-items: start }
img { width: 100%; max-width: 440px; height: auto } audio { width: 100% }
table { border-collapse: collapse; width: 100%; font-size: 14px; table-layout: fixed }
th, td { text-align: left; padding: 0.2em 0.8em 0.2em 0; border-bottom: 1px solid #e4e6ee; vertical-align: top }
.bars { max-width: 52em } .bars div { height: 1em; margin-top: 0.25em; background: #4c6a92 }
pre { background: #f4f5f9; padding: 1em; white-space: pre-wrap; font-size: 14px }
.good, .bad, .note { padding: 0.6em 1em; border-left: 4px solid }
.good { border-color: #2a8c4a; background: #eef8f0 } .bad { border-color: #c0392b; background: #fdeeec }
.note { border-color: #d4a900; background: #fdf8e4 }
@media (max-width: 760px) {
  .stacked, .stacked tbody, .stacked tr, .stacked td { display: block } .stacked thead { display: none }
  .stacked tr { border-bottom: 1px solid #ccd; padding: 0.4em 0 } .stacked td { border: 0; padding: 0 }
  .stacked td::before { content: attr(data-name) ": "; font-weight: bold }
}
"""
_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"


def _encode_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def format_paragraph(text: str, *, lead: str = "", kind: str = "") -> str:
    """Return a paragraph. `lead` is a bold first sentence, and `kind` is the CSS class: good, bad or note."""
    return f'<p class="{kind}">{f"<b>{escape(lead)}</b> " * bool(lead)}{escape(text)}</p>'


def convert_backticks(html: str) -> str:
    """Convert `text in backticks` to code elements. Use it only on scenegen's messages, not on a user's text."""
    return re.sub("`(.*?)`", r"<code>\1</code>", html)


def format_summary_list(items: Mapping[str, str]) -> str:
    return f"<ul>{''.join(f'<li><b>{escape(name)}:</b> {escape(text)}</li>' for name, text in items.items())}</ul>"


def format_bullet_list(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"


def format_image_grid(pngs: Iterable[bytes], alt_texts: Iterable[str]) -> str:
    images = (
        f'<img alt="{escape(alt_text)}" src="{_encode_data_url("image/png", png)}">'
        for png, alt_text in zip(pngs, alt_texts, strict=True)
    )
    return f'<div class="panels">{"".join(images)}</div>'


def format_audio_player(mp3: bytes, name: str) -> str:
    return f'<audio controls aria-label="{escape(name)}" src="{_encode_data_url("audio/mpeg", mp3)}"></audio>'


def _format_table_header(header: Mapping[str, int]) -> str:
    cells = (f'<th style="width: {percent}%">{escape(name)}</th>' for name, percent in header.items())
    return f"<thead><tr>{''.join(cells)}</tr></thead>"


def format_table(header: Mapping[str, int], rows: Iterable[Sequence[Any]]) -> str:
    """Return a table. `header` maps column names to widths in percent. On a narrow screen, each row becomes a list."""

    def format_cell(name: str, value: object) -> str:
        return f'<td data-name="{escape(name)}">{escape(str(value))}</td>'

    lines = (f"<tr>{''.join(map(format_cell, header, row, strict=True))}</tr>" for row in rows)
    return f'<table class="stacked">{_format_table_header(header)}{"".join(lines)}</table>'


def format_bar_chart(name: str, quantity: str, counts: Mapping[str, int]) -> str:
    """Return `counts` as a table with bars. `name` and `quantity` are the column headers."""
    max_count = max(1, *counts.values())
    lines = (
        f"<tr><td>{escape(label)}</td><td>{count:,}</td>"
        f'<td><div style="width: {count / max_count:.1%}"></div></td></tr>'
        for label, count in counts.items()
    )
    return f'<table class="bars">{_format_table_header({name: 48, quantity: 24, "": 28})}{"".join(lines)}</table>'


def format_collapsible(summary: str, html: str, *, is_open: bool) -> str:
    return f"<details{' open' * is_open}><summary>{escape(summary)}</summary>{html}</details>"


def format_page(title: str, intro_html: str, sections: Mapping[str, str]) -> str:
    """Return the complete page. `sections` maps each heading to its HTML."""
    links = " ".join(f'<a href="#part{index}">{name}</a>' for index, name in enumerate(sections))
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="{GENERATOR_TAG}">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width"><title>{escape(title)}</title><style>{_STYLE}</style>'
        f"<h1>{escape(title)}</h1>{intro_html}<nav>{links}</nav>"
        + "".join(f'\n<h2 id="part{index}">{name}</h2>{body}' for index, (name, body) in enumerate(sections.items()))
        + "</html>\n"
    )
