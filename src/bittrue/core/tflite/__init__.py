"""The .tflite format, for the reader, the writer and the LiteRT engine. It needs only NumPy."""
