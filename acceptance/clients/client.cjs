const { Client } = require("@stomp/stompjs");
const { TCPWrapper } = require("@stomp/tcp-wrapper");

const [port, source, target] = process.argv.slice(2);
const client = new Client({ webSocketFactory: () => new TCPWrapper("127.0.0.1", Number(port)), reconnectDelay: 0 });

function move(message) {
  const step = client.begin();
  const headers = { note: message.headers.note, transaction: step.id };
  client.publish({ destination: target, body: message.body, headers });
  message.ack({ transaction: step.id });
  step.commit();
  if (message.body === "end") client.deactivate();
}

client.onConnect = () => client.subscribe(source, move, { ack: "client-individual" });
client.activate();
