"""Video files and their sound, through PyAV: MP4, M4A, MOV, WebM, Matroska and AVI."""
