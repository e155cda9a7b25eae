"""Numbers in text are rounded once, to the nearest value of the dtype."""

import locale
import shutil
import subprocess
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest

from ndload.tables.libsvm_file import read_libsvm


def nearest(text, dtype):
    """By exact arithmetic, with ties to even."""
    exact, guess = Fraction(Decimal(text)), dtype(float(text))
    with np.errstate(over="ignore"):
        around = [guess, *(np.nextafter(guess, dtype(limit)) for limit in (-np.inf, np.inf))]
    return min(
        filter(np.isfinite, around),
        key=lambda x: (abs(Fraction(float(x)) - exact), x.view(f"u{x.itemsize}") % 2),
    )


def spellings(dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(256, size=500 * dtype().itemsize, dtype=np.uint8).view(dtype)
    values = [*values[np.isfinite(values)], *rng.normal(size=300).astype(dtype), dtype(0)]
    with localcontext(prec=1200):
        for value in values:
            midpoint = (Decimal(float(value)) + Decimal(float(np.nextafter(value, dtype(0))))) / 2
            yield from (str(value), f"{value:.6f}", f"{midpoint:e}", f"{midpoint:f}")
            yield from (f"{midpoint:.{digits}e}" for digits in (8, 15, 16, 18, 19))
            yield f"{midpoint * (1 + Decimal('1e-900')):e}"
    for _ in range(2000):
        digits = "0" * rng.integers(8) + "".join(
            map(str, rng.integers(10, size=rng.integers(1, 24)))
        )
        point = rng.integers(len(digits) + 1)
        yield f"{digits[:point]}.{digits[point:]}" + rng.choice(["", "e5", "E-07", "e+0"])
    yield from ["16777217", "16777219", "9007199254740993", "18446744073709551616", "+5", "1e-999"]
    yield from ["0.18446744073709551616", "0.000000000000000000000000000001", "0e999"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding(tmp_path, dtype):
    texts = list(spellings(dtype))
    (tmp_path / "numbers").write_text("\n".join(texts))
    _, found = read_libsvm(tmp_path / "numbers", dtype=dtype)
    assert [t for t, x in zip(texts, found, strict=True) if x != nearest(t, dtype)] == []


def test_special_values(tmp_path):
    (tmp_path / "numbers").write_text("-0\n-0.0\n-Inf\ninfinity\nNaN\n")
    _, found = read_libsvm(tmp_path / "numbers")
    assert str(found.tolist()) == "[-0.0, -0.0, -inf, inf, nan]"


@pytest.mark.skipif(not shutil.which("localedef"), reason="needs glibc's localedef")
def test_a_locale_with_decimal_commas(tmp_path, monkeypatch):
    (tmp_path / "numbers").write_text("1.50000000000000000000000001\n")
    if subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de"]).returncode:
        pytest.skip("needs the sources of the locales")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "de")
        assert locale.localeconv()["decimal_point"] == ","
        assert read_libsvm(tmp_path / "numbers")[1][0] == 1.5
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)
