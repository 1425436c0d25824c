//! A report has exact backlogs, and estimates of the disk that point at the right culprit.

use std::time::{Duration, UNIX_EPOCH};

use stowlog::{Message, Options, Store};

fn sent_at(unix_ms: u64, body: &str) -> Message {
    Message::new(body.to_owned()).with_timestamp(UNIX_EPOCH + Duration::from_millis(unix_ms))
}

fn assert_near(estimate: u64, truth: u64) {
    assert!(estimate.abs_diff(truth) <= truth / 5, "{estimate} is not near {truth}");
}

#[test]
fn backlogs_are_exact_running_and_read_only() -> stowlog::Result<()> {
    let directory = tempfile::tempdir()?;
    let store = Store::open(&directory)?;
    let (orders, prices) = (store.queue("orders")?, store.topic("prices")?);
    orders.send(sent_at(1000, "gone")).wait()?;
    orders.consumer().recv()?.ack().wait()?;
    orders.send(sent_at(2000, &"x".repeat(1 << 20)).with_priority(0)).wait()?;
    orders.send(sent_at(3000, "urgent").with_priority(9)).wait()?;
    orders.send(Message::new("later").with_delay(Duration::from_secs(3600))).wait()?;
    prices.subscribe("slow").wait()?;
    prices.send(sent_at(4000, "one")).wait()?;
    let quick = prices.subscribe("quick").wait()?.consumer();
    prices.send(sent_at(5000, "two")).wait()?;
    let mut transaction = store.transaction();
    transaction.send(&orders, "in doubt")?;
    transaction.put_metadata("key", "value")?;
    transaction.prepare([0xab, 1]).wait()?;
    assert_eq!(store.report()?.destinations[1].backlog.consumers, 1);
    drop(quick);
    let running = store.report()?;
    store.close()?;

    for report in [running, Options::new().read_only(true).open(&directory)?.report()?] {
        let [orders, prices] = &report.destinations[..] else { panic!("{report:?}") };
        let backlog = orders.backlog;
        assert_eq!((backlog.messages, backlog.bytes, backlog.oldest_ms), (2, (1 << 20) + 6, Some(2000)));
        assert_eq!((orders.delayed, prices.backlog.messages, prices.backlog.oldest_ms), (1, 2, Some(4000)));
        let lags: Vec<_> =
            prices.subscribers.iter().map(|s| (&*s.name, s.backlog.messages, s.backlog.oldest_ms)).collect();
        assert_eq!(lags, [("quick", 1, Some(5000)), ("slow", 2, Some(4000))]);
        let doubts: Vec<_> = report.in_doubt.iter().map(|t| (&*t.xid, t.sends, t.other_steps)).collect();
        assert_eq!(doubts, [("ab01", 1, 1)]);
        assert!(report.disk.spare_bytes > 0);
    }
    Ok(())
}

#[test]
fn garbage_is_charged_to_whoever_pins_it() -> stowlog::Result<()> {
    let options = Options::new().tune(|tuning| (tuning.compacts, tuning.segment_bytes) = (false, 256 << 10));
    let store = options.in_memory()?;
    let (busy, dense, topic) = (store.queue("busy")?, store.queue("dense")?, store.topic("news")?);
    topic.subscribe("absent").wait()?;
    let present = topic.subscribe("present").wait()?;
    for (to, count) in (0..40).flat_map(|_| [(&*busy, 9), (&*topic, 1)]).chain([(&*dense, 400)]) {
        (0..count).for_each(|_| drop(to.send(vec![7; 16_000])));
        store.flush().wait()?;
    }
    busy.purge().wait()?;
    present.purge().wait()?;
    store.compact().wait()?;

    let report = store.report()?;
    let [busy, dense, topic] = &report.destinations[..] else { panic!("{report:?}") };
    assert_eq!((busy.live_bytes, busy.reclaimable_bytes), (0, 0));
    assert_near(dense.live_bytes, 400 * 16_000);
    assert!(dense.reclaimable_bytes < dense.live_bytes / 5, "{dense:?}");
    assert_near(topic.reclaimable_bytes, report.disk.reclaimable_bytes - dense.reclaimable_bytes);
    assert_near(topic.subscribers[0].exclusive_bytes, 40 * 16_000);
    assert_eq!(topic.subscribers[1].exclusive_bytes, 0);
    assert_near(report.disk.live_bytes, store.stats().live_bytes);
    Ok(())
}
