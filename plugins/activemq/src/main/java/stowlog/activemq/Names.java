package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Base64;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/**
 * Maps the broker's names to the store's, which are limited in length. No destination of the broker's has a comma in
 * its name, since that joins the parts of a composite, so the adapter's own queues and aliases have one.
 */
final class Names {
    private static final int MAX_NAME_BYTES = 512;
    private static final int DIGEST_CHARACTERS = 22;
    private static final String ALIAS_PREFIX = "long,";
    private static final String FULL_NAME_PREFIX = "name/";

    private Names() {
    }

    /** About 128 bits of the text's SHA-256, for use in a key. */
    static String digest(String text) {
        try {
            byte[] hash = MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8));
            return Base64.getUrlEncoder().encodeToString(hash).substring(0, DIGEST_CHARACTERS);
        } catch (NoSuchAlgorithmException e) {
            throw new IllegalStateException("every Java platform has SHA-256", e);
        }
    }

    /** The name itself if the store takes it, and else an alias. */
    static String fit(String name) {
        return fit(name, MAX_NAME_BYTES);
    }

    static String fit(String name, int maxBytes) {
        // A char takes at most three bytes, so most names need not be encoded to be measured.
        boolean fits = 3 * name.length() <= maxBytes || name.getBytes(UTF_8).length <= maxBytes;
        return fits ? name : ALIAS_PREFIX + digest(name);
    }

    /** Opens or creates the store's destination, and records its full name if it has an alias. */
    static long open(Engine engine, ActiveMQDestination destination) throws IOException {
        String name = fit(destination.getPhysicalName());
        String key = fullNameKey(name, destination.isTopic());
        if (name.startsWith(ALIAS_PREFIX) && engine.metadata(key).isEmpty()) {
            LongValues.put(engine, key, destination.getPhysicalName());
        }
        return engine.watch(() -> Native.destination(engine.handle, name, destination.isTopic()));
    }

    /** Removes what {@link #open} recorded. */
    static void forget(Engine engine, ActiveMQDestination destination) throws IOException {
        engine.removeMetadata(fullNameKey(fit(destination.getPhysicalName()), destination.isTopic()));
    }

    /** The broker's destination that an entry names, or null for one of the adapter's own queues. */
    static ActiveMQDestination destination(Engine engine, Entry entry) throws IOException {
        String name = entry.label;
        if (name.startsWith(ALIAS_PREFIX)) {
            name = LongValues.get(engine, fullNameKey(name, entry.isTopic()));
        } else if (name.contains(",")) {
            return null;
        }
        return entry.isTopic() ? new ActiveMQTopic(name) : new ActiveMQQueue(name);
    }

    private static String fullNameKey(String storedName, boolean topic) {
        return FULL_NAME_PREFIX + digest((topic ? "topic:" : "queue:") + storedName) + "/";
    }
}
