package stowlog.activemq;

/** A message's id in stowlog. The order number grows with each message that the store takes, from 1. */
record Locator(long order, long lane, long sequence) {
}
