"""Prints each carrier's departure delays in minutes, with every flight weighted by its distance."""

import flights

import tf_custom_ops as tfco


def main() -> None:
    columns = flights.read_columns(numbers=["dep_delay", "distance"], texts=["carrier"])
    batches = tfco.data.from_table(columns, 16_384)
    carriers = batches.apply(
        tfco.data.aggregate(
            by="carrier",
            flights=tfco.data.Count(),
            mean=tfco.data.Mean("dep_delay", weights="distance"),
            quantiles=tfco.data.Quantiles(
                "dep_delay", [0.25, 0.5, 0.75, 0.95], weights="distance", epsilon=0.001
            ),
        )
    )
    print("carrier  flights   mean   25%   50%   75%   95%")
    for row in carriers.as_numpy_iterator():
        quantiles = "".join(f"{delay:6.0f}" for delay in row["quantiles"])
        print(f"{row['carrier'].decode():<7}{row['flights']:9}{row['mean']:7.1f}{quantiles}")


if __name__ == "__main__":
    main()
