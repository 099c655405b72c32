"""JPEG decoding: a kernel for batches of ordinary files, and libjpeg-turbo for all else. Their pixels are equal.

The kernel has a file for each stage. Numbers such as B.2.2 are sections of the standard, ITU-T T.81.

    header    marker segments to a PICTURE record, or the verdict that the file is not ordinary
    window    the MCUs and the memory that a box of the picture needs
    job       the order of a batch's pictures, and the place of each buffer
    stream    the scan without its stuffed bytes and restart markers
    tables    Huffman table definitions to lookup tables
    huffman   bits to coefficients, in four streams at once
    idct      coefficients to samples, in many blocks at once
    colour    samples to upright pixels
    points    where to enter a scan, once it has been through the decoder
    decoder   which stream each lane decodes, and the path of a picture through the stages

`batch` drives the kernel from Python, `index` keeps points in the cache, and `records` has what they all share.

The kernel reads untrusted bytes through bare addresses. Each stage says under "Safety" why it stays within its
buffers. It reports no errors: it refuses a file with any flaw, and libjpeg-turbo then gives the pixels or the error.
"""
