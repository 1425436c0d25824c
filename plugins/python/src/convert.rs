//! Messages and errors, between Python and Rust.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyMapping, PyString, PyTuple};
use stowlog::{Error, Message, MessageId};

pyo3::import_exception!(stowlog.errors, InvalidError);

/// The exception of `stowlog.errors` that stands for `error`.
pub fn raise(error: Error) -> PyErr {
    let class = match error {
        Error::Locked(_) => "LockedError",
        Error::DiskFull => "DiskFullError",
        Error::LimitReached(_) => "LimitReachedError",
        Error::Invalid(_) | Error::TooLarge { .. } => "InvalidError",
        Error::Deleted | Error::Gone(_) => "GoneError",
        Error::Damaged(_) | Error::Corrupt(_) => "DamagedError",
        Error::OutcomeUnknown(_) => "OutcomeUnknownError",
        Error::Stopped(_) | Error::IndexDamaged(_) => "StoppedError",
        Error::Closed => "ClosedError",
        Error::Io(_) => "DiskError",
        _ => "Error",
    };
    let text = match &error {
        Error::Locked(path) => format!(
            "{} is open in another process or Store; have that one call serve(), and connect to it over STOMP",
            path.display()
        ),
        error => error.to_string(),
    };
    Python::attach(|py| {
        let exception = py.import("stowlog.errors").and_then(|errors| errors.call_method1(class, (text,)));
        exception.map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub fn seconds(name: &str, seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|_| {
        InvalidError::new_err(format!("{name} must be a finite number of seconds, and not negative"))
    })
}

/// The bytes of a body. Text is sent as UTF-8.
pub fn body<'a>(value: &'a Bound<'_, PyAny>) -> PyResult<&'a [u8]> {
    match (value.cast::<PyBytes>(), value.cast::<PyString>()) {
        (Ok(bytes), _) => Ok(bytes.as_bytes()),
        (_, Ok(text)) => Ok(text.to_str()?.as_bytes()),
        _ => Err(PyTypeError::new_err(format!("a body is bytes or str, not {}", value.get_type().name()?))),
    }
}

/// `options` is a `SendOptions`.
pub fn message(bytes: &[u8], options: &Bound<'_, PyDict>) -> PyResult<Message> {
    options.iter().filter(|(_, value)| !value.is_none()).try_fold(
        Message::from(bytes),
        |message, (name, value)| {
            Ok(match name.extract::<&str>()? {
                "headers" => {
                    value.cast::<PyMapping>()?.items()?.iter().try_fold(message, |message, item| {
                        item.extract::<(String, String)>()
                            .map(|(name, value)| message.with_header(&name, &value))
                    })?
                }
                "priority" => message.with_priority(value.extract::<i64>()?.try_into().unwrap_or(u8::MAX)),
                "delay" => message.with_delay(seconds("delay", value.extract()?)?),
                "ttl" => match SystemTime::now().checked_add(seconds("ttl", value.extract()?)?) {
                    Some(expiry) => message.with_expiry(expiry),
                    None => message,
                },
                "persistent" => message.with_persistence(value.extract()?),
                "duplicate_key" => message.with_duplicate_key(value.extract()?),
                "last_value_key" => message.with_last_value_key(value.extract()?),
                other => return Err(PyTypeError::new_err(format!("a send has no option {other:?}"))),
            })
        },
    )
}

/// The fields of Python's `Message`, in order. Of a repeated header, the first counts.
pub fn fields<'py>(py: Python<'py>, id: MessageId, message: &Message) -> PyResult<Bound<'py, PyTuple>> {
    let headers = PyDict::new(py);
    for (name, value) in message.headers() {
        if !headers.contains(name)? {
            headers.set_item(name, value)?;
        }
    }
    let epoch = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let dead_letter = message.dead_letter().map(|dead| {
        let fields = (&dead.origin, dead.from_topic, &dead.subscription, dead.failures, &dead.reason);
        py.import("stowlog.messages")?.call_method1("DeadLetter", fields)
    });
    let (body, timestamp, expiry) =
        (PyBytes::new(py, message.body()), epoch(message.timestamp()), message.expiry().map(epoch));
    (id.to_string(), body, headers, message.priority(), timestamp, expiry, dead_letter.transpose()?)
        .into_pyobject(py)
}
