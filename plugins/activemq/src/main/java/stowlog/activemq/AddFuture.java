package stowlog.activemq;

import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import org.apache.activemq.store.ListenableFuture;

/** The outcome of an asynchronous add, which stowlog's callback thread settles. */
final class AddFuture extends CompletableFuture<Object> implements ListenableFuture<Object> {
    private final Engine engine;

    AddFuture(Engine engine) {
        this.engine = engine;
    }

    /** Called from Rust, with null once the add is durable. */
    void settle(String failure) {
        if (failure == null) {
            complete(null);
        } else {
            IOException error = new IOException(failure);
            completeExceptionally(error);
            engine.report(error);
        }
    }

    @Override
    public void addListener(Runnable listener) {
        whenComplete((result, failure) -> listener.run());
    }

    /** A write cannot be taken back. */
    @Override
    public boolean cancel(boolean mayInterruptIfRunning) {
        return false;
    }
}
