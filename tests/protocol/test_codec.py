import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, MetricRecord

from rulemeld.protocol.codec import MalformedError, from_record, to_record

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
WHOLE = Array(MATRIX).data


@pytest.mark.parametrize("array", [MATRIX, MATRIX.T, MATRIX[:, 1], np.array(2.5), np.zeros(0)])
def test_weights_are_written_and_read_as_flower_does(array):
    for found in (to_record({"w": array})["w"].numpy(), from_record({"w": Array(array)})["w"]):
        np.testing.assert_array_equal(found, array, strict=True)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        WHOLE[:-1],
        WHOLE.replace(b"}", b" "),
        WHOLE.replace(b"'<f4'", b"()   "),
        WHOLE.replace(b"<f4", b"<U1"),
        Array(MATRIX.astype(np.complex64)).data,
    ],
    ids=["empty", "cut short", "open header", "no type", "text", "complex"],
)
def test_a_damaged_array_is_refused(data):
    for record in (ArrayRecord({"w": Array("float32", (2, 3), "x", data)}), MetricRecord({"w": 1})):
        with pytest.raises(MalformedError):
            from_record(record)
