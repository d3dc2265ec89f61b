"""Reproduces the table of Potts and Volkmer for their B-spline function, beside the default search.

python workflows/sparse_fft_table.py [--rows 4]
"""

import argparse

import distkern as dk
from distkern.fourier.bspline import PUBLISHED, bspline, bspline_error


def main(rows):
    print(f"{'threshold':>9} {'method':>12} {'samples':>11} {'terms':>6} {'error':>8}")
    for threshold, samples, terms, error in PUBLISHED[:rows]:
        print(f"{threshold:9.0e} {'published':>12} {samples:11,} {terms:6} {error:8.1e}")
        for options in ({"method": "incremental", "threshold": threshold}, {"rtol": error}):
            p = dk.sparse_fft(bspline, 10, 64, **options)
            print(
                f"{'':9} {p.method:>12} {p.samples:11,} {len(p):6} {bspline_error(p.frequencies, p.coefficients):8.1e}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=4, help="how many of the table's rows")
    main(parser.parse_args().rows)
