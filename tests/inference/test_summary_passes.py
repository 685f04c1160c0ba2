import numpy as np
import pandas as pd
import pytest

import splinenet as sn
from splinenet.data.source import MemorySource


@pytest.mark.parametrize("groups", ["g", ["g", "h"]])
def test_summary_reads_the_rows_once_per_way_for_all_score_tests(groups, monkeypatch):
    rng = np.random.default_rng(0)
    data = dict(zip("xyz", rng.normal(size=(3, 300))))
    data |= {"g": np.arange(300) // 10, "h": np.arange(300) % 10}
    model = sn.gam("y ~ s(x, k=6) + s(z, k=6)", data)
    merged, separate = (model.fit(cov_type="cluster", groups=groups) for _ in range(2))
    expected, callers, reduce = separate.term_table(), [], MemorySource.reduce

    def record_pass(source, summarize, *args, **options):
        callers.append(summarize.__module__)
        return reduce(source, summarize, *args, **options)

    monkeypatch.setattr(MemorySource, "reduce", record_pass)
    text = str(merged.summary())
    assert callers.count("splinenet.inference.unit_scores") == len(groups)
    pd.testing.assert_frame_equal(merged.term_table(), expected)
    assert text == str(separate.summary())
