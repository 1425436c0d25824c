//! What the broker does differently on Unix and on Windows: signals, and a connection within the process.

pub(crate) use self::calls::*;

#[cfg(unix)]
mod calls {
    use std::io;
    pub use std::os::unix::net::UnixStream as LocalStream;

    pub use tokio::net::UnixStream as AsyncLocalStream;
    pub use tokio::signal::unix::Signal as Hangups;
    use tokio::signal::unix::{SignalKind, signal};

    pub fn hangups() -> io::Result<Option<Hangups>> {
        signal(SignalKind::hangup()).map(Some)
    }

    /// Resolves on SIGTERM or SIGINT.
    pub fn stop_signal() -> io::Result<impl Future + use<>> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        })
    }

    pub fn local_pair() -> io::Result<(LocalStream, LocalStream)> {
        LocalStream::pair()
    }
}

#[cfg(windows)]
mod calls {
    use std::io;
    pub use std::net::TcpStream as LocalStream;
    use std::net::{Ipv4Addr, TcpListener};

    pub use tokio::net::TcpStream as AsyncLocalStream;
    pub use tokio::signal::windows::CtrlBreak as Hangups;
    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown};

    /// Windows has no such signal, so a reload is asked for over HTTP.
    pub fn hangups() -> io::Result<Option<Hangups>> {
        Ok(None)
    }

    /// Resolves on Ctrl-C or Ctrl-Break, and when the console closes or the system shuts down.
    pub fn stop_signal() -> io::Result<impl Future + use<>> {
        let (mut interrupt, mut brk, mut close, mut shutdown) =
            (ctrl_c()?, ctrl_break()?, ctrl_close()?, ctrl_shutdown()?);
        Ok(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = brk.recv() => {}
                _ = close.recv() => {}
                _ = shutdown.recv() => {}
            }
        })
    }

    /// The standard library has no socket pair here. The port is open only until this process has connected.
    pub fn local_pair() -> io::Result<(LocalStream, LocalStream)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let ours = LocalStream::connect(listener.local_addr()?)?;
        loop {
            let (theirs, peer) = listener.accept()?;
            if peer == ours.local_addr()? {
                return ours.set_nodelay(true).and(theirs.set_nodelay(true)).map(|()| (ours, theirs));
            }
        }
    }
}
