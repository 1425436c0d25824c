package stowlog.activemq;

import java.io.IOException;

/** The store has refused a write for lack of room. Nothing was written, and the store goes on. */
final class DiskFullException extends IOException {
    private static final long serialVersionUID = 1;

    /** Called from Rust. */
    DiskFullException(String message) {
        super(message);
    }

    /** The same failure in a class that clients have too, since the broker sends them the exception by name. */
    IOException forClient() {
        return new IOException(getMessage());
    }
}
