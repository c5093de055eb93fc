"""From Parquet to Zarr, through a fit on a cluster, to a saved model: what delays a flight?

Needs the `data` extra. Writes `flights.parquet`, `flights.zarr` and `flights_model.zarr` here.
"""

import dask.dataframe as dd
from benchmarks.real_data import flights_with_weather
from dask.distributed import Client

import dasksdr

SCHEDULE = ["month", "hour", "distance", "dep_delay"]
WEATHER = ["temp", "dewp", "humid", "wind_speed", "precip", "pressure", "visib"]


def main() -> None:
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        flights = dd.read_parquet("flights.parquet", split_row_groups=True)
        X, y = flights[SCHEDULE + WEATHER], flights["arr_delay"]
        dasksdr.to_zarr(X, y, "flights.zarr", overwrite=True)

        X, y = dasksdr.open_zarr("flights.zarr")
        sdr = dasksdr.SemiparametricSDR(missing="drop").fit(X, y)
        sdr.save("flights_model.zarr", overwrite=True)

        print(sdr.summary().round(4))
        print(f"{sdr.n_samples_:,} complete rows, R² = {sdr.score(X, y):.3f}")


if __name__ == "__main__":
    flights_with_weather().to_parquet("flights.parquet", row_group_size=50_000)  # the raw file
    main()
