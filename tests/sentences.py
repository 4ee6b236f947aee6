"""A tiny text model with its tokenizer, and sentences for it."""

import numpy as np
import onnx
import onnxruntime
from graphs import parse
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SPECIAL = ["[UNK]", "[CLS]", "[SEP]", "[PAD]"]  # so that padding is not 0
WORDS = """a the cat dog bird fish runs sleeps eats sings swims fast slowly red blue green big small good
bad old new in on under house garden river sun rain , ."""
VOCABULARY = [*SPECIAL, *WORDS.split()]
WIDTH, LENGTH = 32, 12
DIMS = {"tokens": LENGTH}

_HEADS = {
    "embed": (f"float[batch,tokens,{WIDTH}] last_hidden_state", "last_hidden_state = Identity(h)"),
    "classify": ("float[batch,3] logits", "first = Gather<axis=1>(h, zero)  logits = MatMul(first, classes)"),
    "rank": ("float[batch,1] logits", "first = Gather<axis=1>(h, zero)  logits = MatMul(first, score)"),
}


def tokenizer(vocabulary=VOCABULARY):
    made = Tokenizer(models.WordLevel({word: n for n, word in enumerate(vocabulary)}, "[UNK]"))
    made.normalizer, made.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    made.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return made


def save(folder, head):
    """Writes HEAD.onnx, which has one layer of attention, and tokenizer.json."""
    output, tail = _HEADS[head]
    random = np.random.default_rng(1)
    weights = {
        name: random.standard_normal((WIDTH, columns), np.float32) / 5
        for name, columns in {"wq": WIDTH, "wk": WIDTH, "wv": WIDTH, "classes": 3, "score": 1}.items()
        if name in f"wq wk wv {tail}"
    }
    table = random.standard_normal((len(VOCABULARY), WIDTH), np.float32)
    table[1] /= 10  # so that the first row follows the words
    model = parse(
        f"""(int64[batch,tokens] input_ids, int64[batch,tokens] attention_mask,
             int64[batch,tokens] token_type_ids) => ({output})
        <int64 zero = {{0}}, int64[1] middle = {{1}}, float one = {{1}}, float huge = {{-1e9}},
         float scale = {{0.18}}> {{
            words = Gather(table, input_ids)  kinds = Gather(types, token_type_ids)  x = Add(words, kinds)
            q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)  kt = Transpose<perm=[0,2,1]>(k)
            kept = Cast<to=1>(attention_mask)  gone = Sub(one, kept)  bias = Mul(gone, huge)
            mask = Unsqueeze(bias, middle)  qk = MatMul(q, kt)  scaled = Mul(qk, scale)
            masked = Add(scaled, mask)  p = Softmax(masked)  mixed = MatMul(p, v)  h = Add(x, mixed)
            {tail}
        }}""",
        table=table,
        types=random.standard_normal((2, WIDTH), np.float32) / 10,
        **weights,
    )
    onnx.save(model, path := folder / f"{head}.onnx")
    tokenizer().save(str(folder / "tokenizer.json"))
    return path


def as_on_a_hub(folder):
    """The embedding model, with the paths and the names that MiniLM has."""
    (folder / "onnx").mkdir(parents=True)
    model = onnx.load(save(folder, "embed"))
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[1].dim_param = "sequence_length"
    onnx.save(model, folder / "onnx/model.onnx")


def sentences(count, seed, most=LENGTH - 2):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(VOCABULARY[4:-2], random.integers(2, most + 1))) for _ in range(count)]


def unpadded(path, samples):
    """ONNX Runtime's output for each text or pair at its own length, with nothing of bittrue's."""
    session, encoder = onnxruntime.InferenceSession(path), tokenizer()
    names = ("input_ids", "attention_mask", "token_type_ids")
    return [
        session.run(
            None, dict(zip(names, np.array([[e.ids], [e.attention_mask], [e.type_ids]]), strict=True))
        )[0][0]
        for e in (encoder.encode(*([s] if isinstance(s, str) else s)) for s in samples)
    ]
