package stowlog.activemq;

import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.activemq.store.ListenableFuture;

/** The outcome of an asynchronous add, which stowlog's callback thread settles. */
final class AddFuture extends CompletableFuture<Object> implements ListenableFuture<Object>, Consumer<String> {
    /** Called from Rust, with null once the add is durable. */
    @Override
    public void accept(String failure) {
        if (failure == null) {
            complete(null);
        } else {
            completeExceptionally(new IOException(failure));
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
