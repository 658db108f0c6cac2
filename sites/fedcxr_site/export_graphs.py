"""What comes before and after the network in an exported model, in ONNX's text form.

A graph before the network gives `pixels` and `is_readable`; the one after takes `logits` and
`is_readable`. Other names start with `pre_` or `post_`, which keeps them from the network's.
"""

import onnx.parser
from onnx import GraphProto

from fedcxr.config.model import Volume

OPSET = 18
_OF_A_FILM, _OF_SLICES = "Gemm<transB = 1>", 'Einsum<equation = "ox,dyx->doy">'


def film_preprocessing(size: int) -> GraphProto:
    """`decode_film`, from the grey image on, with the same rounding at each step."""
    return onnx.parser.parse_graph(f"""
        preprocessing (float[height, width] film)
            => (float[{size}, {size}] pixels, bool is_readable)
        {{
            {_resizing_constants(size)}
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


def scan_preprocessing(size: int, volume: Volume) -> GraphProto:
    """`decode_scan`, from the oriented voxels on: Hounsfield units, or else greys of pictures."""
    low = volume.window_level - volume.window_width / 2
    return onnx.parser.parse_graph(f"""
        preprocessing (float[slices, height, width] scan, bool is_hounsfield)
            => (float[{volume.depth}, {size}, {size}] pixels, bool is_readable)
        <float pre_black = {{0}}, float pre_floor = {{{low:.9f}}},
         float pre_gain = {{{255 / volume.window_width:.17f}}},
         double pre_depth = {{{volume.depth}}}>
        {{
            {_resizing_constants(size)}
            pre_lifted = Sub(scan, pre_floor)
            pre_windowed = Mul(pre_lifted, pre_gain)
            pre_grey = Where(is_hounsfield, pre_windowed, scan)
            pre_clipped = Clip(pre_grey, pre_black, pre_white)
            pre_voxels = Round(pre_clipped)

            pre_shape = Shape<end = 1>(scan)
            pre_count = Squeeze(pre_shape)
            pre_length = CastLike(pre_count, pre_0)
            pre_starts = Range(pre_0, pre_length, pre_1)
            pre_ends = Add(pre_starts, pre_1)
            pre_numbers = Range(pre_0, pre_depth, pre_1)
            pre_slab = Unsqueeze(pre_numbers, pre_axis)
            pre_thickness = Div(pre_length, pre_depth)
            pre_top = Mul(pre_slab, pre_thickness)
            pre_bottom = Add(pre_top, pre_thickness)
            pre_from = Max(pre_top, pre_starts)
            pre_to = Min(pre_bottom, pre_ends)
            pre_span = Sub(pre_to, pre_from)
            pre_overlap = Max(pre_span, pre_0)
            pre_shares = Div(pre_overlap, pre_thickness)

            pre_middle = Add(pre_slab, pre_half)
            pre_scaled = Mul(pre_middle, pre_length)
            pre_level = Div(pre_scaled, pre_depth)
            pre_picked = Floor(pre_level)
            pre_is_picked = Equal(pre_picked, pre_starts)
            pre_picks = CastLike(pre_is_picked, pre_white)
            pre_means = CastLike(pre_shares, pre_white)
            pre_mixture = Where(is_hounsfield, pre_means, pre_picks)
            pre_levels = Einsum<equation = "dz,zyx->dyx">(pre_mixture, pre_voxels)

            {_resize_rows("pre_levels", "pre_narrow", _OF_SLICES)}
            {_resize_rows("pre_narrow", "pre_square", _OF_SLICES)}
            pixels = Round(pre_square)
            pre_low = ReduceMin<keepdims = 0>(pre_voxels)
            pre_high = ReduceMax<keepdims = 0>(pre_voxels)
            pre_varies = Less(pre_low, pre_high)
            pre_total = ReduceSum<keepdims = 0>(scan)
            pre_is_nan = IsNaN(pre_total)
            pre_is_number = Not(pre_is_nan)
            is_readable = And(pre_varies, pre_is_number)
        }}""")


def _resizing_constants(size: int) -> str:
    return f"""
        pre_0 = Constant<value = double {{0}}>()
        pre_half = Constant<value = double {{0.5}}>()
        pre_1 = Constant<value = double {{1}}>()
        pre_size = Constant<value = double {{{size}}}>()
        pre_white = Constant<value = float {{255}}>()
        pre_axis = Constant<value = int64[1] {{1}}>()
        pre_places = Range(pre_0, pre_size, pre_1)
        pre_middles = Add(pre_places, pre_half)
        pre_column = Unsqueeze(pre_middles, pre_axis)"""


def _resize_rows(source: str, out: str, product: str = _OF_A_FILM) -> str:
    """One pass of Pillow's bilinear filter, as a matrix. The result is transposed for the next.

    ONNX's own Resize sums in single precision, and so rounds some pixels to another grey level.
    """
    return f"""
        {out}_shape = Shape<start = -1>({source})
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
        {out}_exact = {product}({out}_weights, {out}_source)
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
