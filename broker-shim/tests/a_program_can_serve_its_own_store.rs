//! A broker on a program's store follows what the program does, and leaves the store as the program wants it.

use stowlog::{Policy, Store};
use stowlog_broker::client::{Client, Login};
use stowlog_broker::{Config, Server};

#[test]
fn clients_and_the_program_share_the_store() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let idle = store.topic("idle").unwrap();
    let config = Config { stomp: "127.0.0.1:0".into(), http: "127.0.0.1:0".into(), ..Config::default() };
    let server = Server::on_store(store.clone(), config).unwrap();
    assert!(server.http_address().is_some_and(|address| address.port() != 0));
    let address = server.address().to_string();
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let serving = std::thread::spawn(|| server.run_until(stopped));
    let mut client = Client::connect(&address, &Login::default()).unwrap();
    let confirm = |client: &mut Client, command, destination| {
        client.write(command, &[("id", "1"), ("destination", destination), ("receipt", "1")], b"");
        client.read(|_| ()).unwrap();
    };

    let prices = store.topic("prices").unwrap().subscribe("desk").wait().unwrap();
    confirm(&mut client, "SEND", "/topic/prices");
    assert_eq!(prices.stats().unwrap().messages, 1);
    for _ in 0..2 {
        let jobs = store.queue("jobs").unwrap();
        confirm(&mut client, "SEND", "/queue/jobs");
        assert_eq!((jobs.stats().unwrap().messages, jobs.policy().unwrap()), (1, Policy::default()));
        jobs.delete().wait().unwrap();
    }
    confirm(&mut client, "SUBSCRIBE", "/queue/later.*");
    store.queue("later.one").unwrap().send("hello").wait().unwrap();
    assert_eq!(client.read(|message| message.body.to_vec()).unwrap(), b"hello");

    drop((client, stop));
    serving.join().unwrap().unwrap();
    idle.send("still open").wait().unwrap();
}
