//! The extension module of the Python package. It converts values and waits; `stowlog/` has the public classes.
//!
//! No thread of the store ever takes the GIL, so calling the store while holding it cannot deadlock.

mod convert;
mod cursor;
mod owned;
mod pending;
mod server;
mod store;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::cursor::{Browser, Cursor, Received};
    #[pymodule_export]
    use crate::pending::{Notifier, Pending};
    #[pymodule_export]
    use crate::server::Server;
    #[pymodule_export]
    use crate::store::{Destination, Store, Transaction};

    /// Runs the `stowlog` command, and returns its exit code.
    #[pyo3::pyfunction]
    fn command(py: pyo3::Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| stowlog_cli::run(arguments))
    }
}
