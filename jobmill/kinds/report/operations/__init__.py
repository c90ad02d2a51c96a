"""What reports add to the Python clients. Each operation with a route is served too."""

from jobmill.kinds.report.operations.handle import AsyncSeries
from jobmill.kinds.report.operations.making import MakeReport, PreviewReport
from jobmill.kinds.report.operations.reports import AsyncReportRun, GetTrendReport
from jobmill.kinds.report.operations.series import ImportSeries, ListSeries, OpenSeries
from jobmill.producers.calls import call, later


class Calls:
    report = call(MakeReport)
    preview_report = call(PreviewReport)
    report_run = call(GetTrendReport)
    series = call(OpenSeries)
    series_names = call(ListSeries)
    import_series = call(ImportSeries)


class AsyncCalls:
    report = later(Calls.report, AsyncReportRun)
    preview_report = later(Calls.preview_report)
    report_run = later(Calls.report_run, AsyncReportRun)
    series = later(Calls.series, AsyncSeries)
    series_names = later(Calls.series_names)
    import_series = later(Calls.import_series, AsyncSeries)
