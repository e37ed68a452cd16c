"""Verification of a whole log, with its result file and its report. The command and the flow both run this."""

from collections import Counter
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import NamedTuple, get_args

from mmr_dist.core.errors import InputError
from mmr_dist.data.files import resolve_uri
from mmr_dist.data.log import read_log
from mmr_dist.inference.claims import RESULT_COLUMNS, ClaimResult, ClaimVerifier
from mmr_dist.inference.cpu import count_usable_cores
from mmr_dist.inference.passes import group_rows, require_plate_columns
from mmr_dist.inference.process_pool import map_in_processes
from mmr_dist.inference.result_table import ResultTable
from mmr_dist.vehicle.verification import Verdict
lazy from mmr_dist.report.saving import save_report, validate_report_path
lazy from mmr_dist.report.verification_log import build_verification_report


class VerificationSummary(NamedTuple):
    counts: dict[str, int]  # by verdict
    csv: str | None
    report: str | None


class LogVerification:
    """The constructor validates the log and the output paths, so that a mistake costs no prediction time."""

    def __init__(
        self,
        verifier: ClaimVerifier,
        log_path: str,
        columns: Mapping[str, str] | None = None,
        fuse: str | None = None,
        csv: str | None = None,
        report: str | None = None,
    ) -> None:
        self._verifier, self._is_fused, self._csv = verifier, fuse is not None, csv
        self._log = log = read_log(log_path, columns, verifier.bundle.needs_plate)
        if not log.has_claims:
            raise InputError(
                f"{log_path} has no column 'expect', and no 'make' and 'model'. "
                "Add one, or say which it is with --column expect=NAME."
            )
        require_plate_columns(log, verifier.bundle)
        self.groups = group_rows(log, fuse)
        self._table = None if csv is None else ResultTable(csv, [log_path], log.header, RESULT_COLUMNS)
        self._report = None if report is None else validate_report_path(report, "verification.html")
        if self._report and csv and self._report == resolve_uri(csv):
            raise InputError(f"--csv and --report are both {csv}. Give each a path of its own.")
        self._build_report = build_verification_report if report else None  # fails now in an inference-only install
        self._results: list[ClaimResult] = []

    def verify_groups(self, workers: int | None = None) -> Generator[ClaimResult]:
        results = map_in_processes(self._verifier.verify_group, self.groups, workers or count_usable_cores())
        with closing(results):
            for result in results:
                self._results.append(result.drop_rankings())
                yield result

    def write_outputs(self) -> VerificationSummary:
        reference = self._verifier.bundle.reference
        if self._table:
            for result in self._results:
                self._table.add_result(result.group.rows, result.to_cells(reference))
            self._table.write()
        if self._report and self._build_report:
            save_report(self._report, self._build_report(reference, self._log, self._results, self._is_fused))
        counts = Counter(result.verification.verdict for result in self._results)
        return VerificationSummary({verdict: counts[verdict] for verdict in get_args(Verdict)}, self._csv, self._report)
