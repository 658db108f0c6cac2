"""What comes before and after the network in an exported model, in ONNX's text form.

A graph before the network gives `pixels` and `is_readable`; the one after takes `logits` and
`is_readable`. Other names start with `pre_` or `post_`, which keeps them from the network's.
"""

import onnx.parser
from onnx import GraphProto

OPSET = 18


def film_preprocessing(size: int) -> GraphProto:
    """`decode_film`, from the grey image on, with the same rounding at each step."""
    return onnx.parser.parse_graph(f"""
        preprocessing (float[height, width] film)
            => (float[{size}, {size}] pixels, bool is_readable)
        <double pre_0 = {{0}}, double pre_half = {{0.5}}, double pre_1 = {{1}},
         double pre_size = {{{size}}}, float pre_white = {{255}}, int64[1] pre_axis = {{1}}>
        {{
            pre_places = Range(pre_0, pre_size, pre_1)
            pre_middles = Add(pre_places, pre_half)
            pre_column = Unsqueeze(pre_middles, pre_axis)
            {_resize_rows("film", "pre_narrow")}
            {_resize_rows("pre_narrow", "pre_square")}
            pre_low = ReduceMin<keepdims = 0>(pre_square)
            pre_high = ReduceMax<keepdims = 0>(pre_square)
            pre_range = Sub(pre_high, pre_low)
            pre_gain = Div(pre_white, pre_range)
            pre_lifted = Sub(pre_square, pre_low)
            pre_stretched = Mul(pre_lifted, pre_gain)
            pixels = Round(pre_stretched)
            pre_total = ReduceSum<keepdims = 0>(pixels)
            pre_is_nan = IsNaN(pre_total)
            is_readable = Not(pre_is_nan)
        }}""")


def _resize_rows(source: str, out: str) -> str:
    """One pass of Pillow's bilinear filter, as a matrix. The result is transposed for the next.

    ONNX's own Resize sums in single precision, and so rounds some pixels to another grey level.
    """
    return f"""
        {out}_shape = Shape<start = 1>({source})
        {out}_count = Squeeze({out}_shape)
        {out}_length = CastLike({out}_count, pre_0)
        {out}_scale = Div({out}_length, pre_size)
        {out}_reach = Max({out}_scale, pre_1)
        {out}_centres = Mul(pre_column, {out}_scale)
        {out}_places = Range(pre_half, {out}_length, pre_1)
        {out}_offsets = Sub({out}_places, {out}_centres)
        {out}_distances = Abs({out}_offsets)
        {out}_slack = Sub({out}_reach, {out}_distances)
        {out}_triangle = Max({out}_slack, pre_0)
        {out}_sums = ReduceSum({out}_triangle, pre_axis)
        {out}_weights = Div({out}_triangle, {out}_sums)
        {out}_source = CastLike({source}, pre_0)
        {out}_exact = Gemm<transB = 1>({out}_weights, {out}_source)
        {out} = CastLike({out}_exact, pre_white)"""


def answer(classes: int, healthy: int | None, threshold: float | None) -> GraphProto:
    """`probabilities`, and `flagged` if there is a threshold.

    What `predict` would refuse to score, such as a blank image, gets NaN and is flagged.
    """
    outputs, flagging = f"float[{classes}] probabilities", ""
    if healthy is not None and threshold is not None:
        outputs += ", bool flagged"
        flagging = f"""
            post_healthy = Constant<value_int = {healthy}>()
            post_ceiling = Constant<value_float = {1 - threshold:.17f}>()
            post_chance = Gather(probabilities, post_healthy)
            post_is_clear = Greater(post_chance, post_ceiling)
            flagged = Not(post_is_clear)"""
    return onnx.parser.parse_graph(f"""
        answer (float[{classes}] logits, bool is_readable) => ({outputs})
        <float post_nan = {{nan}}>
        {{
            post_softmax = Softmax(logits)
            probabilities = Where(is_readable, post_softmax, post_nan)
            {flagging}
        }}""")
