"""Keras with one callback. Set KERAS_BACKEND to jax or torch."""

import keras
import numpy as np
from steptare.keras import SteptareCallback


def main() -> None:
    inputs = np.random.default_rng(0).normal(size=(200, 8)).astype("float32")
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)], name="line")
    model.compile("sgd", "mse")
    callback = SteptareCallback()
    model.fit(inputs, inputs.sum(axis=1), epochs=2, validation_split=0.2, verbose=0, callbacks=[callback])
    print(callback.run.finish())


if __name__ == "__main__":
    main()
