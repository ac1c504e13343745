"""Do longer flights leave later? Learns bins of distance and prints the mean delay in each.

Bins are weighted by distance, so each holds about the same share of all miles flown.
"""

import flights
import tensorflow as tf

import tf_custom_ops as tfco

NUM_BINS = 8
Flights = dict[str, tf.Tensor]


def learn_boundaries(batches: tf.data.Dataset) -> tf.Tensor:
    sketch = tfco.QuantileSketch(epsilon=0.001)
    for batch in batches:
        sketch.update(batch["distance"], weights=batch["distance"])
    return sketch.boundaries(NUM_BINS, unique=True)


def mean_delay_by_bin(batches: tf.data.Dataset, boundaries: tf.Tensor) -> tf.data.Dataset:
    def add_bin(batch: Flights) -> Flights:
        return {"bin": tfco.bucketize(batch["distance"], boundaries), "delay": batch["dep_delay"]}

    return batches.map(add_bin).apply(
        tfco.data.aggregate(by="bin", flights=tfco.data.Count(), delay=tfco.data.Mean("delay"))
    )


def main() -> None:
    columns = flights.read_columns(numbers=["distance", "dep_delay"])
    batches = tfco.data.from_table(columns, 4096)
    boundaries = learn_boundaries(batches)
    edges = [0, *boundaries.numpy(), float("inf")]

    print(f"{len(columns['distance']):,} flights\n")
    print(f"{'bin':>3}  {'miles':<14}{'flights':>8}  mean delay")
    for group in mean_delay_by_bin(batches, boundaries).as_numpy_iterator():
        miles = f"{edges[group['bin']]:.0f} to {edges[group['bin'] + 1]:.0f}"
        print(f"{group['bin']:>3}  {miles:<14}{group['flights']:>8,}  {group['delay']:6.2f} min")


if __name__ == "__main__":
    main()
