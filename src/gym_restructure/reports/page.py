"""Pieces of HTML. Each function escapes the text that it is given."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from itertools import zip_longest

from gym_restructure.reports.tables import Rows

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1e21; background: #fff; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { margin-bottom: .2rem; } h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal;
        font-size: .9rem; }
th, td { padding: .35rem .7rem; border-bottom: 1px solid #ddd; text-align: right; }
td { white-space: nowrap; } th:first-child, td:first-child { text-align: left; }
figure { margin: 1rem 0; } figcaption, .note { color: #555; font-size: .9rem; }
pre { background: #f4f5f7; padding: .5rem .8rem; margin: .3rem 0 .8rem; white-space: pre-wrap; }
"""


def document(title: str, parts: Iterable[str]) -> str:
    # The content policy holds the page to its promise: it runs no script and fetches nothing.
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{escape(title)}</title><style>{_STYLE}</style></head>
<body><h1>{escape(title)}</h1>
{chr(10).join(parts)}
</body></html>
"""


def section(title: str, *parts: str) -> str:
    """A heading and its parts, or nothing if they are all empty."""
    return f"<h2>{escape(title)}</h2>\n{''.join(parts)}" if any(parts) else ""


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>" if text else ""


def note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def folded(summary: str, text: str) -> str:
    return f"<details><summary>{escape(summary)}</summary><pre>{escape(text)}</pre></details>"


def table(rows: Rows) -> str:
    head = "".join(f"<th>{escape(name)}</th>" for name in rows[0])
    lines = ("".join(f"<td>{escape(str(value))}</td>" for value in row.values()) for row in rows)
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div style="overflow-x: auto"><table><tr>{head}</tr>{body}</table></div>'


def image(data: bytes, caption: str, kind: str = "png") -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    picture = f'<img src="{source}" alt="{escape(caption)}" style="max-width: 100%">'
    return f"<figure>{picture}<figcaption>{escape(caption)}</figcaption></figure>"


def rules(explanations: Sequence[str], clauses: Sequence[str]) -> str:
    """Each rule in plain words, with its Prolog beneath."""
    items = "".join(
        f"<li>{escape(str(words))}{f'<pre>{escape(str(clause))}</pre>' if clause else ''}</li>"
        for words, clause in zip_longest(explanations, clauses, fillvalue="")
    )
    return f"<ol>{items}</ol>" if items else ""
