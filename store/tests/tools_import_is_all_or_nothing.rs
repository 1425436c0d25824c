//! An import adds every line, or names the bad one and leaves the directory as it was.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use stowlog::{Error, Options, Result, Store};

const GOOD: &str = r#"{"message":{"queue":"jobs","body":"new"}}"#;

fn options() -> Options {
    Options::new().tune(|tuning| (tuning.segment_bytes, tuning.index_reserve_bytes) = (64 << 10, 64 << 10))
}

fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths =
        fs::read_dir(directory).expect("it is listed").map(|entry| entry.expect("it is listed").path());
    let read = |path: PathBuf| match fs::read(&path) {
        Ok(bytes) => [(path, bytes)].into(),
        Err(_) => files(&path).into_iter().chain([(path, Vec::new())]).collect::<BTreeMap<_, _>>(),
    };
    paths.flat_map(read).collect()
}

fn jobs(store: &Store) -> Result<Vec<Vec<u8>>> {
    store.queue("jobs")?.browse().map(|message| Ok(message?.body().to_vec())).collect()
}

#[test]
fn a_bad_line_is_named_and_nothing_changes() -> Result<()> {
    let directory = tempfile::tempdir()?;
    options().open(&directory)?.queue("jobs")?.send("old").wait()?;
    let before = files(directory.path());
    let long_name = format!(r#"{{"queue":{{"name":"{}"}}}}"#, "n".repeat(513));
    let cases: [(&[u8], &str); 14] = [
        (br#"{"message":{"queue":"jobs","body":"cut"#, "EOF while parsing a string at column 38"),
        (br#"{"message":{"queue":"jobs","bdoy":""}}"#, "unknown field `bdoy`"),
        (br#"{"message":{"body":""}}"#, r#"needs a "queue" or a "topic""#),
        (br#"{"message":{"queue":"jobs","priority":10}}"#, "a priority is from 0 to 9"),
        (br#"{"message":{"queue":"jobs","body":{"base64":"!"}}}"#, "bad base64"),
        (br#"{"message":{"queue":"jobs","transaction":7}}"#, "no earlier line has transaction 7"),
        (br#"{"message":{"queue":"jobs","waiting":[{"subscription":"s"}]}}"#, r#"no subscription "s""#),
        (br#"{"message":{"queue":"jobs","persistent":false}}"#, "non-persistent"),
        (br#"{"message":{"topic":"news"}}"#, "no subscription to keep"),
        (br#"{"metadata":{"key":"k"}}"#, "missing field `value`"),
        (br#"{"stowlog":{"version":2}}"#, "cannot read version 2"),
        (br#"{"stowlog":{"version":1}}"#, "cut short"),
        (b"\xff\xfe{\0", "not UTF-8"),
        (long_name.as_bytes(), "over the limit of 512"),
    ];
    for (bad, expected) in cases {
        let error = options().import(&directory, &[GOOD.as_bytes(), b"\n\n", bad].concat()[..]).unwrap_err();
        assert!(matches!(&error, Error::BadLine { line: 3, cause } if cause.contains(expected)), "{error}");
        assert!(files(directory.path()) == before, "{expected}");
    }
    let long = format!("{}!", format!("{GOOD}\n").repeat(30_000));
    assert!(matches!(
        options().import(&directory, long.as_bytes()),
        Err(Error::BadLine { line: 30_001, .. })
    ));
    assert!(files(directory.path()) == before);
    let missing = directory.path().join("missing");
    for input in ["nonsense", ""] {
        assert!(options().import(&missing, input.as_bytes()).is_err() && !missing.exists());
    }
    Ok(())
}

#[test]
fn lines_as_an_editor_saves_them_are_added_to_what_is_there() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let store = options().open(&directory)?;
    store.queue("jobs")?.send("old").wait()?;
    assert!(matches!(options().import(&directory, GOOD.as_bytes()), Err(Error::Locked(_))));
    drop(store);

    let text = format!("\u{feff}{GOOD}\r\n\r\n  \r\n {GOOD}");
    assert_eq!(options().import(&directory, text.as_bytes())?.messages, 2);
    assert_eq!(jobs(&options().open(&directory)?)?, [b"old", b"new", b"new"]);
    Ok(())
}

#[test]
fn what_a_killed_import_left_is_harmless() -> Result<()> {
    let directory = tempfile::tempdir()?;
    options().open(directory.path().join("import.tmp"))?.queue("jobs")?.send("half").wait()?;
    options().import(&directory, GOOD.as_bytes())?;
    assert_eq!(jobs(&options().open(&directory)?)?, [b"new"]);
    Ok(())
}
