"""Models as users would write them on `tp.Model`. Other processes import this to load them."""

import keras

import tensorpiece as tp


def encoder(folder, **options):
    return tp.Encoder.from_pretrained(folder, dropout=0, **options)


@keras.saving.register_keras_serializable(package="tests")
class Subclass(tp.Model):
    def __init__(self, folder, **kwargs):
        super().__init__(**kwargs)
        self.encoder = encoder(folder)
        self.pool = keras.layers.GlobalAveragePooling1D()
        self.head = keras.layers.Dense(2)

    def call(self, text):
        return self.head(self.pool(self.encoder(text)["last_hidden_state"]))


@keras.saving.register_keras_serializable(package="tests")
class Captioner(tp.Model):
    def __init__(self, folder, **kwargs):
        super().__init__(**kwargs)
        self.encoder = encoder(folder)
        self.attention = keras.layers.MultiHeadAttention(1, 4, output_shape=3)

    def call(self, inputs):
        text, series = inputs
        return self.attention(series, self.encoder(text)["last_hidden_state"])


@keras.saving.register_keras_serializable(package="tests")
class Stored(tp.Model):
    """The fixtures of formats 4 and 5 hold one, so it must stay as it is."""

    def __init__(self, encoder, **kwargs):
        super().__init__(**kwargs)
        self.encoder = keras.saving.deserialize_keras_object(encoder) if isinstance(encoder, dict) else encoder
        self.recurrent = keras.layers.GRU(2)

    def call(self, text):
        return self.recurrent(self.encoder(text)["last_hidden_state"])

    def get_config(self):
        return super().get_config() | {"encoder": keras.saving.serialize_keras_object(self.encoder)}


def functional(folder):
    text = keras.Input((), dtype="string", name="text")
    pooled = keras.layers.GlobalAveragePooling1D()(encoder(folder)(text)["last_hidden_state"])
    return tp.Model(text, keras.layers.Dense(2)(pooled))


def sequential(folder):
    layers = [encoder(folder, output="last_hidden_state"), keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(2)]
    text = keras.Input((), dtype="string", name="text")
    return tp.Model(text, keras.Sequential(layers)(text))


MAKERS = {
    "functional": functional,
    "subclass": lambda folder: Subclass(str(folder)),
    "sequential": sequential,
}
