package stowlog.activemq;

import static org.junit.Assert.assertEquals;

import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.junit.Rule;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.junit.runners.Parameterized;

/** One random workload gives the same deliveries and counts on both stores. {@code -Dseeds=10-99} runs others. */
@RunWith(Parameterized.class)
public class ResultsAgreeWithKahaDbTest {
    private static final int STEPS = 100;

    @Rule
    public final Embedded first = new Embedded();
    @Rule
    public final Embedded second = new Embedded();
    @Parameterized.Parameter
    public long seed;

    @Parameterized.Parameters(name = "seed {0}")
    public static List<Long> seeds() {
        String[] range = System.getProperty("seeds", "1-2").split("-");
        return LongStream.rangeClosed(Long.parseLong(range[0]), Long.parseLong(range[range.length - 1])).boxed()
            .collect(Collectors.toList());
    }

    @Test
    public void everyStepAgrees() throws Exception {
        List<String> expected = new Scenario(first, Embedded::kahaDb, seed).run(STEPS);
        List<String> found = new Scenario(second, StowlogPersistenceAdapter::new, seed).run(STEPS);
        for (int step = 0; step < expected.size(); step++) {
            assertEquals("after " + expected.subList(Math.max(0, step - 3), step), expected.get(step), found.get(step));
        }
    }
}
