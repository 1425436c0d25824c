# frozen_string_literal: true

require 'stomp'

port, source, target = ARGV
connection = Stomp::Connection.new(
  hosts: [{ host: '127.0.0.1', port: port.to_i }], reliable: false,
  connect_headers: { 'accept-version' => '1.2', 'host' => 'localhost' }
)
connection.subscribe(source, id: '1', ack: 'client-individual')
loop do
  message = connection.receive
  connection.begin('move')
  connection.publish(target, message.body, note: message.headers['note'], transaction: 'move')
  connection.ack(message.headers['ack'], transaction: 'move')
  connection.commit('move')
  break if message.body == 'end'
end
connection.disconnect(receipt: 'bye')
