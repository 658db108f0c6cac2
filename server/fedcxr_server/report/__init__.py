"""Reports: one offline HTML file for a run, and the parts that any other page is built from.

`blocks` and `charts` hold the parts, `wording` formats figures, and `page.render_page` draws them.
Nothing here imports torch or a plotting library.
"""

from fedcxr_server.report.run_report import write_report

__all__ = ["write_report"]
