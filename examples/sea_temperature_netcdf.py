"""From NetCDF to Zarr, through a fit on a cluster, to a saved model: next month's sea temperature.

Needs the `data` extra. Writes `sea.zarr` and `sea_model.zarr` here.
"""

import iris_sample_data
import xarray as xr
from dask.distributed import Client

import dasksdr


def main() -> None:
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        cube = xr.open_dataset(f"{iris_sample_data.path}/ostia_monthly.nc", chunks={"time": 12})
        sea = cube["surface_temperature"].reset_coords(drop=True)
        past = xr.Dataset({f"lag{months}": sea.shift(time=months) for months in (1, 2, 3, 12)})
        past["south"], past["north"] = (past.lag1.shift(latitude=step) for step in (1, -1))
        past["west"], past["east"] = (past.lag1.roll(longitude=step) for step in (1, -1))
        dasksdr.to_zarr(past, sea, "sea.zarr", overwrite=True)

        X, y = dasksdr.open_zarr("sea.zarr")
        sdr = dasksdr.SemiparametricSDR(missing="drop").fit(X, y)  # land and the first year are NaN
        sdr.save("sea_model.zarr", overwrite=True)

        error = sdr.predict(past) - sea  # lazy, on (time, latitude, longitude)
        print(sdr.summary().round(4))
        print(f"{sdr.n_samples_:,} complete rows, mean error {abs(error).mean().values:.3f} K")


if __name__ == "__main__":
    main()
