//! The example configuration states the real defaults, and its commented keys all exist.

use stowlog_broker::{Config, hash_password};

const EXAMPLE: &str = include_str!("../../stowlog.example.toml");

#[test]
fn its_values_are_the_defaults() {
    let config: Config = toml::from_str(EXAMPLE).unwrap();
    assert_eq!(format!("{config:?}"), format!("{:?}", Config::default()));
}

#[test]
fn its_commented_keys_are_accepted() {
    let lines = EXAMPLE.lines().filter(|line| !line.starts_with("# "));
    let text: String = lines.flat_map(|line| [line.trim_start_matches('#'), "\n"]).collect();
    let config: Config = toml::from_str(&text.replace("HASH", &hash_password("secret").unwrap())).unwrap();
    assert_eq!((config.users.len(), config.destinations.len(), config.max_disk), (1, 1, Some(10 << 30)));
}
