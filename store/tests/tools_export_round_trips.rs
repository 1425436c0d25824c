//! An export that is imported gives a store that exports the same, and behaves the same.

use std::path::Path;
use std::time::{Duration, SystemTime};

use stowlog::{Cursor, Error, Message, Options, Policy, Result, Store};

const HOUR: Duration = Duration::from_secs(3600);

fn export(directory: &Path) -> Result<String> {
    let mut lines = Vec::new();
    Options::new().read_only(true).open(directory)?.export(&mut lines)?;
    Ok(String::from_utf8(lines).expect("an export is text"))
}

fn bodies(cursor: &Cursor) -> Result<Vec<String>> {
    cursor.browse().map(|message| Ok(String::from_utf8_lossy(message?.body()).into())).collect()
}

fn fill_with_everything(store: &Store) -> Result<()> {
    let (orders, news, odd) = (store.queue("orders")?, store.topic("news")?, store.queue("odd \"näme\"\n")?);
    orders.set_policy(Policy { backoff: HOUR, retain_for: Some(HOUR), ..Policy::default() }).wait()?;
    odd.set_policy(Policy { max_failures: Some(1), ..Policy::default() }).wait()?;
    for body in ["consumed", "rejected", "held", "seen"] {
        orders.send(Message::new(body).with_duplicate_key(body)).wait()?;
    }
    let (mut consumer, mut transaction) = (orders.consumer(), store.transaction());
    consumer.recv()?.ack().wait()?;
    consumer.recv()?.reject("no").wait()?;
    transaction.ack(consumer.recv()?)?;
    drop(consumer.recv()?);
    transaction.send(&news, Message::new("prepared").with_duplicate_key("once"))?;
    transaction.put_metadata("new", [0, 255])?;
    transaction.remove_metadata("old")?;
    transaction.prepare([0, 1, 2]).wait()?;
    orders
        .send(Message::new("first").with_priority(9).with_header("a", "1\t").with_header("a", "2"))
        .wait()?;
    orders
        .send(Message::new("price").with_last_value_key("gold").with_expiry(SystemTime::now() + HOUR))
        .wait()?;
    orders
        .send(Message::new("later").with_delay(HOUR).with_repeat(HOUR, 3).with_persistence(false))
        .wait()?;

    odd.send(Message::new("tick").with_repeat(HOUR, 2)).wait()?;
    odd.consumer().recv()?.reject("poison").wait()?;
    odd.send((0..=255).cycle().take(3 << 20).collect::<Vec<u8>>()).wait()?;
    odd.send("").wait()?;

    let early = news.subscribe_with("early", "region = 'eu'").wait()?;
    news.send("one").wait()?;
    news.subscribe("late").wait()?;
    let two = news.send("two").wait()?.id;
    news.send("three").wait()?;
    early.ack(two).wait()?;

    let mut transaction = store.transaction();
    transaction.put_metadata("old", "value")?;
    transaction.prepare("by hand").wait()?.settle(true).wait().map(drop)
}

#[test]
fn everything_comes_back() -> Result<()> {
    let (source, copy) = (tempfile::tempdir()?, tempfile::tempdir()?);
    fill_with_everything(&Store::open(&source)?)?;
    let lines = export(source.path())?;
    assert_eq!(lines.matches(r#""three""#).count(), 1);
    Options::new().import(&copy, lines.as_bytes())?;
    assert!(export(copy.path())? == lines);
    assert!(Options::new().verify(&copy, |_, _| {})?.is_sound());

    let store = Store::open(&copy)?;
    let (orders, news) = (store.queue("orders")?, store.topic("news")?);
    let (early, late) = (news.subscribe("early").wait()?, news.subscribe("late").wait()?);
    assert_eq!((bodies(&early)?, early.note()), (vec!["one".into(), "three".into()], "region = 'eu'"));
    assert_eq!(bodies(orders.cursor())?, ["first", "rejected", "seen", "price"]);
    assert!(orders.send(Message::new("again").with_duplicate_key("consumed")).wait()?.duplicate);
    orders.send(Message::new("new price").with_last_value_key("gold")).wait()?;
    let mut consumer = orders.consumer();
    let [first, seen, price] = [consumer.recv()?, consumer.recv()?, consumer.recv()?];
    assert_eq!(first.headers().collect::<Vec<_>>(), [("a", "1\t"), ("a", "2")]);
    assert_eq!(
        (first.redelivered(), seen.redelivered(), &price.body()[..]),
        (false, true, &b"new price"[..])
    );
    let repeats = |name: &str| {
        store.queue(name)?.delayed().map(|delayed| Ok(delayed?.repeats)).collect::<Result<Vec<_>>>()
    };
    assert_eq!((repeats("orders")?, repeats("odd \"näme\"\n")?), (vec![3], vec![1]));
    assert_eq!(
        store.queue("DLQ")?.consumer().recv()?.dead_letter().map(|dead| &*dead.reason),
        Some("poison")
    );
    assert_eq!((store.heuristics()?.len(), store.metadata("old")?), (1, Some(b"value".to_vec())));

    store.in_doubt()?.remove(0).commit().wait()?;
    assert_eq!(bodies(&late)?, ["two", "three", "prepared"]);
    assert_eq!((store.metadata("old")?, store.metadata("new")?), (None, Some(vec![0, 255])));
    let replayed = store.queue("replayed")?;
    orders.replay(.., &replayed)?;
    assert_eq!(bodies(replayed.cursor())?, ["consumed", "held", "price"]);
    Ok(())
}

#[test]
fn scattered_acknowledgements_come_back_across_checkpoints() -> Result<()> {
    let (source, copy, mut random) =
        (tempfile::tempdir()?, tempfile::tempdir()?, fastrand::Rng::with_seed(9));
    let options = Options::new().memory(4 << 20);
    let store = options.open(&source)?;
    let topic = store.topic("news")?;
    let cursors = [topic.subscribe("a").wait()?, topic.subscribe("b").wait()?];
    let sends: Vec<_> =
        (0..6000).map(|n| topic.send(Message::new(n.to_string()).with_priority(random.u8(3..5)))).collect();
    for (number, send) in sends.into_iter().enumerate() {
        let id = send.wait()?.id;
        let passed = cursors.iter().filter(|_| (500..5000).contains(&number) || random.bool());
        passed.for_each(|cursor| drop(cursor.ack(id)));
    }
    store.flush().wait()?;
    let expected = [bodies(&cursors[0])?, bodies(&cursors[1])?];
    store.close()?;

    options.import(&copy, export(source.path())?.as_bytes())?;
    let subscriptions = options.open(&copy)?.topic("news")?.subscriptions();
    assert_eq!([bodies(&subscriptions[0])?, bodies(&subscriptions[1])?], expected);
    Ok(())
}

#[test]
fn a_store_that_can_change_is_not_exported() {
    assert!(matches!(Store::in_memory().and_then(|store| store.export(Vec::new())), Err(Error::Invalid(_))));
}
