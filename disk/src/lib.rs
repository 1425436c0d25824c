//! Aligned buffers and asynchronous file I/O on io_uring, threads or a simulated disk.
