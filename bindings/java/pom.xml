<?xml version="1.0" encoding="UTF-8"?>
<!-- Describes the jar that scripts/build-jar writes, for `mvn install:install-file` and
     `mvn deploy:deploy-file`. Maven does not build it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>io.tidegate</groupId>
  <artifactId>tidegate</artifactId>
  <version>0.1.0</version>
  <packaging>jar</packaging>
  <name>Tidegate</name>
  <description>Admission control: hold callers to what a dependency can take, and tell the rest why and when to come back</description>
  <licenses>
    <license>
      <name>MIT</name>
    </license>
    <license>
      <name>Apache-2.0</name>
    </license>
  </licenses>
</project>
