import io.tidegate.*;
import java.nio.file.Files;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.logging.Logger;

public class Outage extends Suite {
    public void anUnreachableStoreIsLoggedAndAdmitsNothing() throws Exception {
        var warnings = new LinkedBlockingQueue<String>();
        var logger = Logger.getLogger("io.tidegate");
        logger.setFilter(record -> !warnings.add(record.getMessage()));
        var empty = Files.createTempDirectory("store");
        try (var gate = Gate.builder("pricing").limit(4).redis("unix://" + empty.resolve("redis")).build()) {
            check(warnings.take().contains("pricing"));
            same(Reason.STORE_UNAVAILABLE, thrown(RejectedException.class, gate::acquire).reason());
        }
        Files.delete(empty);
        logger.setFilter(null);
    }
}
