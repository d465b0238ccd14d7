"""The methods of results that have an HTML report."""

from os import PathLike


class ReportMixin:
    def report(self, path: str | PathLike[str]) -> None:
        """Write a self-contained HTML report with a summary, charts and tables.

        Parameters
        ----------
        path : str or path-like
            The output file, whose name ends in .html.
        """
        from skedast.report.rendering import write_page

        write_page(self, path)

    def _repr_html_(self) -> str:
        from skedast.report.rendering import render_notebook_html

        return render_notebook_html(self)
